"""The stretches of time that the click events do not cover. Rows in them would be learned as never clicked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from topslot.types import Floats
from topslot_training.data.joins.facts import Span

# A stretch is uncovered if it should have had this many clicks, and has next to none. The middle needs more
# evidence than the two ends: it has many stretches to be unlucky in, and quiet hours.
_EXPECTED_AT_AN_END = 10
_EXPECTED_IN_THE_MIDDLE = 40
_STRAGGLERS = 0.05  # the share of the expected clicks that may still turn up there, as late ones do
_FEWEST_CLICKS = 5
_MOST_EDGES = 1 << 17  # beyond this many clicks, only each minute's first and last are looked at


@dataclass(frozen=True)
class Coverage:
    gaps: tuple[Span, ...] = ()
    """Open intervals."""

    def misses(self, times: Floats) -> NDArray[np.bool_]:
        missed = np.zeros(len(times), bool)
        for start, end in self.gaps:
            missed |= (times > start) & (times < end)
        return missed


def measure_coverage(rows: Iterable[pl.DataFrame], span: Span | None) -> Coverage:
    """From the rows' `time` and `click`, which are gone through twice, and the times of the first and last event."""
    edges = _clicked_times(rows)
    if not len(edges):
        return Coverage()
    first, last = edges[0], edges[-1]
    edges = np.union1d(edges, span or [])
    counts = np.zeros((2, 2 * len(edges) + 1))  # rows and clicks: before the first edge, on it, after it, and so on
    for frame in rows:
        times = frame["time"].to_numpy()
        for total, chosen in zip(counts, (np.sort(times), np.sort(times[frame["click"].to_numpy()])), strict=True):
            bounds = np.stack([chosen.searchsorted(edges, "left"), chosen.searchsorted(edges, "right")], axis=1)
            total += np.diff(bounds.ravel(), prepend=0, append=len(chosen))
    before = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))

    def between(start: float, end: float, closed: bool = False) -> Floats:
        """The rows and the clicks between two edges or infinities."""
        low = 0 if start == -np.inf else 2 * edges.searchsorted(start) + 2 - closed
        high = -1 if end == np.inf else 2 * edges.searchsorted(end) + 1 + closed
        found: Floats = before[:, high] - before[:, low]
        return found

    def is_starved(start: float, end: float, inside: Span, least: float) -> bool:
        (rows_inside, clicks_inside), (rows, clicks) = between(*inside, closed=True), between(start, end)
        expected = rows * clicks_inside / rows_inside if clicks_inside >= _FEWEST_CLICKS else 0
        return bool(expected >= least and clicks <= _STRAGGLERS * expected)

    gaps: list[Span] = []
    for inside in filter(None, [span, (first, last)]):
        ends = (-np.inf, inside[0]), (inside[1], np.inf)
        gaps += [end for end in ends if is_starved(*end, inside, _EXPECTED_AT_AN_END)]
    rate = np.divide(*between(first, last, closed=True)[::-1])
    empty = (counts[0, 2:-1:2] * rate >= _EXPECTED_IN_THE_MIDDLE) & (counts[1, 2:-1:2] == 0)
    gaps += [(edges[index], edges[index + 1]) for index in np.flatnonzero(empty)]
    merged = sorted(gaps)[:1]
    for start, end in sorted(gaps)[1:]:  # a few late clicks do not make the moment around them covered
        if start < merged[-1][1] or between(merged[-1][1], start, closed=True)[1] < _FEWEST_CLICKS:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return Coverage(tuple(merged))


def _clicked_times(rows: Iterable[pl.DataFrame]) -> Floats:
    times: Floats = np.empty(0)
    for frame in rows:
        times = np.union1d(times, frame.filter("click")["time"].to_numpy())
        if len(times) > _MOST_EDGES:
            new_minute = np.diff(times // 60) > 0
            times = times[np.append(True, new_minute) | np.append(new_minute, True)]
    return times
