"""Win counts from ads that moved, in a way that survives a ranker that learns from clicks.

A ranker promotes an ad after lucky clicks, so the clicks from before a move are biased. Those after it are not, however
often the ranker learns. Each click therefore counts against where its *unit*, an ad for a query, stood a few views
earlier. Such a distance is called a lag.

Moves up and down then balance, but for the way from a unit's first position to its last. To close that loop, a unit's
first rows look back to its last ones, and use the clicks that would be expected in place of their own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from topslot.types import Floats, Ints
from topslot_training.runtime.randomness import stream
from topslot_training.stats.curve.wins import Impressions, Wins, count_wins

_LAGS = np.array([1, 2, 3, 4, 8, 16, 32, 64, 128, 256])  # long lags find more moves, and make the open loop longer
_LAGS_ALWAYS_USED = 4
_VIEWS_A_LONG_LAG = 16  # a unit uses a longer lag only if it has this many times as many views
_PRIOR_CLICKS = 3.0  # shrinks a unit's rate, which only the expected clicks need, towards the log's


@dataclass(frozen=True)
class Movement:
    """What some rows say about the curve, as far as that can be worked out without one."""

    seen: Impressions
    unit: Ints
    observed: Wins
    """From the clicks whose lag stays within their unit's rows."""
    wrapping: Ints
    """The rows that look back past their unit's first row, once for each lag that does."""
    wrapped_to: Ints
    """The slot that each of those finds among its unit's last rows."""
    lags_used: Ints
    """[row]"""

    @classmethod
    def of(cls, rows: pl.DataFrame, slots: int) -> Self:
        """The rows are sorted by unit, then by time. Think of each unit's views as laid end to end on one line."""
        seen, unit = Impressions.of(rows), rows["unit"].rle_id().to_numpy().astype(np.int64)
        row_ends, unit_views = seen.views.cumsum(), np.bincount(unit, seen.views)
        unit_start, unit_length = (unit_views.cumsum() - unit_views)[unit], unit_views[unit]
        stride = np.quantile(seen.views, 0.99)  # after down-sampling, one kept row stands for many views
        lags_used = np.maximum(_LAGS_ALWAYS_USED, _LAGS.searchsorted(unit_length / stride / _VIEWS_A_LONG_LAG, "right"))
        since_start = row_ends - seen.views - unit_start + stride * stream("lags").uniform(0.01, 0.99, len(unit))
        clicked = seen.clicks > 0
        relevant = np.flatnonzero(clicked | (since_start < _LAGS[lags_used - 1] * stride))
        looks = []
        for index, lag in enumerate(_LAGS * stride):
            relevant = relevant[lags_used[relevant] > index]
            row = relevant[clicked[relevant] | (since_start[relevant] < lag)]
            earlier = row_ends.searchsorted(unit_start[row] + (since_start[row] - lag) % unit_length[row], "right")
            looks.append((row, seen.slot[np.minimum(earlier, len(unit) - 1)], since_start[row] < lag))
        row, earlier_slot, wraps = map(np.concatenate, zip(*looks, strict=True))
        among_clicked = np.flatnonzero(clicked).searchsorted(row[~wraps])
        rivals = sparse.csr_array(
            (1 / lags_used[row[~wraps]], (among_clicked, earlier_slot[~wraps])), (clicked.sum(), slots)
        )
        return cls(seen, unit, count_wins(seen.clicked(), rivals), row[wraps], earlier_slot[wraps], lags_used)

    def wins(self, curve: Floats) -> Wins:
        """With the loops closed by a first estimate of the `curve`. Expected clicks add balance, but no evidence."""
        seen, slots = self.seen, len(curve)
        examined = seen.views * curve[seen.slot]
        prior_views = _PRIOR_CLICKS * examined.sum() / np.maximum(seen.clicks.sum(), 1)
        rate = (np.bincount(self.unit, seen.clicks) + _PRIOR_CLICKS) / (np.bincount(self.unit, examined) + prior_views)
        expected = (rate[self.unit] * examined / self.lags_used)[self.wrapping]
        closing = np.bincount(self.wrapped_to * slots + seen.slot[self.wrapping], expected, slots**2).reshape(
            slots, slots
        )
        counts = self.observed.counts + closing * (1 - np.eye(slots))
        return Wins(counts * self.observed.counts.sum() / np.maximum(counts.sum(), 1e-12), self.observed.variance)
