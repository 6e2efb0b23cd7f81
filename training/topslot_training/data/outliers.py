"""Times and positions that cannot belong with the rest of a log. One such row would otherwise move everything."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.types import Floats, Ints

_STRAY_SHARE = 0.01  # at most this share of the rows can be strays. More is a part of the log, for the checks to judge.
_LEAST_GAP_HOURS = 12  # a shorter pause is just a quiet night
_STRAY_TOP, _FULL_TOP = 0.02, 0.5
"""Position 0's impressions over position 1's. Below the first it is a stray, and above the second the top slot."""


@dataclass(frozen=True)
class Bounds:
    """The rows that count."""

    top: int = 1
    """The number that the log gives its top slot."""
    last_position: int = np.iinfo(np.int16).max
    first_time: float = -np.inf
    last_time: float = np.inf

    def hold(self, timed: bool) -> pl.Expr:
        in_time = pl.col("time").is_between(self.first_time, self.last_time) if timed else pl.lit(True)
        return pl.col("position").is_between(self.top, self.last_position) & in_time


def time_bounds(hours: Ints, rows: Ints) -> tuple[float, float]:
    """From the count of rows in each hour that has any. Strays lie beyond a pause far longer than any among the rest.

    Late strays are judged more strictly, since a warm start passes over every row before the newest that was learned.
    """
    shares = rows.cumsum() / rows.sum()
    first, last = int(shares.searchsorted(_STRAY_SHARE, "right")), int(shares.searchsorted(1 - _STRAY_SHARE))
    pauses = np.diff(hours)
    late = max(_LEAST_GAP_HOURS, 5 * pauses[first:last].max(initial=0))
    early = max(late, 3 * (hours[last] - hours[first]))
    start = max((i + 1 for i in np.flatnonzero(pauses[:first] > early)), default=0)
    end = min((last + i for i in np.flatnonzero(pauses[last:] > late)), default=len(hours) - 1)
    return 3600.0 * hours[start], 3600.0 * (hours[end] + 1)


def top_position(views: Floats, column: str | None) -> int:
    """0 or 1, from the impressions at each logged position."""
    zero, one = np.pad(views, (0, 2))[:2]
    if zero >= _FULL_TOP * one or (zero and one - zero < 4 * np.sqrt(one + zero)):
        return 0 if zero else 1
    if zero > max(_STRAY_TOP * one, 1):
        raise LogError(
            f"column `{column}` has {zero:,.0f} impressions at position 0 and {one:,.0f} at position 1, as when some "
            "files count from 0 and others from 1. Mend those, or set reading.top_position to the top slot's number"
        )
    return 1


def last_position(rows: Ints) -> int:
    """The last position, but for a few rows at over twice the position before them."""
    used, beyond = np.flatnonzero(rows), rows.sum() - rows.cumsum()
    strays = (used[1:] > 2 * used[:-1] + 1) & (beyond[used[:-1]] <= _STRAY_SHARE / 10 * rows.sum())
    return int(used[:-1][strays].min(initial=used[-1]))
