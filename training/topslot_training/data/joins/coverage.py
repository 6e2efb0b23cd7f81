"""The stretches of time that the click events do not cover. Rows in them would be learned as never clicked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from topslot.types import Floats
from topslot_training.data.joins.facts import Span

CLICK_DELAY_SECONDS = 60
"""How far a row may lie outside the events' times and still count as among them."""

# A stretch is uncovered if it should have had this many clicks, and has next to none. The middle needs more
# evidence than the two ends: it has many stretches to be unlucky in, and quiet hours.
_EXPECTED_AT_AN_END = 10
_EXPECTED_IN_THE_MIDDLE = 40
_STRAGGLERS = 0.05  # the share of the expected clicks that may still turn up there, as late ones do
_FEWEST_CLICKS = 5
_MOST_EDGES = 1 << 17  # beyond this many clicks, only each minute's first and last are looked at


@dataclass(frozen=True)
class Coverage:
    """The stretches of time for which the click events are missing."""

    gaps: tuple[Span, ...] = ()
    """Open intervals."""

    def misses(self, times: Floats) -> NDArray[np.bool_]:
        missed = np.zeros(len(times), bool)
        for start, end in self.gaps:
            missed |= (times > start) & (times < end)
        return missed


class _Histogram:
    """Rows and clicks before the first edge, on it, between it and the second, on the second, and so on."""

    def __init__(self, rows: Iterable[pl.DataFrame], edges: Floats) -> None:
        self.edges, self.counts = edges, np.zeros((2, 2 * len(edges) + 1))
        for frame in rows:
            for total, chosen in zip(self.counts, (frame, frame.filter("click")), strict=True):
                times = np.sort(chosen["time"].to_numpy())
                bounds = np.stack([times.searchsorted(edges, "left"), times.searchsorted(edges, "right")], axis=1)
                total += np.diff(bounds.ravel(), prepend=0, append=len(times))

    def between(self, start: float, end: float, closed: bool = False) -> tuple[float, float]:
        """The rows and the clicks between two edges or infinities."""
        low = 0 if start == -np.inf else 2 * self.edges.searchsorted(start) + 2 - closed
        high = None if end == np.inf else 2 * self.edges.searchsorted(end) + 1 + closed
        rows, clicks = self.counts[:, low:high].sum(axis=1)
        return rows, clicks


def measure_coverage(rows: Iterable[pl.DataFrame], span: Span | None) -> Coverage:
    """From the rows' `time` and `click`, which are gone through twice, and the times of the first and last event."""
    clicked = _clicked_times(rows)
    if not len(clicked):
        return Coverage()
    spans = [(clicked[0], clicked[-1])]
    if span:
        spans.append((span[0] - CLICK_DELAY_SECONDS, span[1] + CLICK_DELAY_SECONDS))
    histogram = _Histogram(rows, np.union1d(clicked, spans))
    gaps = sorted([*(end for span in spans for end in _starved_ends(histogram, span)), *_holes(histogram, spans[0])])
    merged = gaps[:1]
    for start, end in gaps[1:]:  # a few late clicks do not make the moment around them covered
        if start < merged[-1][1] or histogram.between(merged[-1][1], start, closed=True)[1] < _FEWEST_CLICKS:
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


def _starved_ends(histogram: _Histogram, span: Span) -> Iterable[Span]:
    """What lies before and after `span`, if its rows have far fewer clicks than those inside."""
    rate = _click_rate(histogram, span)
    for end in (-np.inf, span[0]), (span[1], np.inf):
        rows, clicks = histogram.between(*end)
        if rows * rate >= max(_EXPECTED_AT_AN_END, clicks / _STRAGGLERS):
            yield end


def _holes(histogram: _Histogram, span: Span) -> Iterable[Span]:
    rows, clicks = histogram.counts[:, 2:-1:2]
    for index in np.flatnonzero((rows * _click_rate(histogram, span) >= _EXPECTED_IN_THE_MIDDLE) & (clicks == 0)):
        yield histogram.edges[index], histogram.edges[index + 1]


def _click_rate(histogram: _Histogram, span: Span) -> float:
    """Within `span`, not counting long stretches without a click. It is 0 if there are too few clicks to tell."""
    low, high = 2 * histogram.edges.searchsorted(span) + 1
    rows, clicks = histogram.counts[:, low : high + 1]
    if clicks.sum() < _FEWEST_CLICKS:
        return 0.0
    usual = (clicks > 0) | (rows * clicks.sum() / rows.sum() < _EXPECTED_AT_AN_END)
    return float(clicks.sum() / rows[usual].sum())
