"""Looks through counts by the hour for a stretch that is far from what was expected."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Bools, Floats, Ints
from topslot_training.stats.checks import MOST_EXAMPLES, deviations

HOUR = 3600
_EVERYDAY_CHANGE = 1.2  # rates really move by this factor between days, so only what lies beyond it is evidence
_DEVIATIONS = 3.2  # beyond an everyday change. Lower catches smaller faults, and holds back more good days.

type Bounds = dict[int, tuple[float, float]]
"""By a stretch's hours, the least and the most ratio of observed to expected that is tolerated."""


class Series(NamedTuple):
    """[hour], for the hours that have rows. A log without times has the one hour 0."""

    hours: Ints
    rows: Floats
    observed: Floats
    expected: Floats

    @classmethod
    def of(cls, totals: pl.DataFrame, observed: str, expected: Floats) -> Series:
        sums = totals.select("hour", "rows", observed, expected=expected).group_by("hour").sum().sort("hour")
        return cls(*(column.to_numpy() for column in sums.iter_columns()))

    def stretches(self, hours: int) -> tuple[Ints, Series]:
        """For the stretch that begins at each hour: where it ends among the hours, and its sums."""
        ends = self.hours.searchsorted(self.hours + hours)
        running = (np.append(0, values.cumsum()) for values in self[1:])
        return ends, Series(self.hours, *(sums[ends] - sums[:-1] for sums in running))


def out_of_bounds(observed: Floats, expected: Floats, bounds: tuple[float, float], dispersion: Floats | float) -> Bools:
    """Whether each count is beyond its bounds, and clearly beyond an everyday change, or half of a wide bound.

    `dispersion` is a count's variance over its mean.
    """
    least, most = bounds
    everyday = min(1 / _EVERYDAY_CHANGE, 2 * least), max(_EVERYDAY_CHANGE, most / 2)
    nearest = np.clip(observed, expected * everyday[0], expected * everyday[1])
    clear = deviations(observed, nearest) > _DEVIATIONS * np.sqrt(dispersion)
    return np.asarray(clear & ((observed < least * expected) | (observed > most * expected)))


def odd_stretches(found: Series, bounds: Bounds, dispersion: float, event: str) -> tuple[int, list[str]]:
    """The rows in all stretches that are clearly out of bounds, and the worst of those in words."""
    odd, worst, timed = np.zeros(len(found.hours), np.bool_), [], found.hours.any()
    for hours, tolerated in bounds.items() if len(found.hours) else ():
        ends, sums = found.stretches(hours)
        errors = deviations(sums.observed, sums.expected)
        long_enough = (ends - np.arange(len(ends)) > hours / 2) | (hours == min(bounds)) | (not timed)
        for start in np.flatnonzero(out_of_bounds(sums.observed, sums.expected, tolerated, dispersion) & long_enough):
            odd[start : ends[start]] = True
            worst.append((errors[start], start, ends[start], sums.observed[start], sums.expected[start]))
    examples: list[str] = []
    covered = np.zeros_like(odd)
    for _, start, end, observed, expected in sorted(worst, reverse=True):
        if not covered[start:end].any() and len(examples) < MOST_EXAMPLES:
            covered[start:end] = True
            when = f"from {hours_in_words(found.hours[start], found.hours[end - 1] + 1)}, " if timed else ""
            examples.append(f"{when}{observed:,.0f} {event}s where about {expected:,.0f} were expected")
    return round(found.rows[odd].sum()), examples


def hours_in_words(start: float, end: float) -> str:
    """Both are in hours since 1970."""
    first, last = (datetime.fromtimestamp(np.clip(float(hour) * HOUR, -6e10, 2e11), UTC) for hour in (start, end))
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"
