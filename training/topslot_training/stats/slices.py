"""A model's quality on slices of a log, and which of them are clearly worse."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy.special import entr, stdtrit

from topslot.types import Floats, Ints
from topslot_training.stats.losses import log_loss
from topslot_training.stats.scorecard import (
    FEWEST_CLICKS,
    GROUPS,
    group_of,
    interval,
    leave_one_out,
    standard_error,
    sum_by,
    with_intervals,
)

MISSING, OTHER = "(missing)", "(other)"
NEW_ADS = "new_ads"
"""The name of the slices `new` and `established`, which need no column."""

_QUANTILES = 5  # finer slices show more shape, and each has fewer clicks to be judged by
_FALSE_ALARMS = 0.05  # the probability that a sound model has any slice pointed out, however many there are
_MISCALIBRATED = 1.1  # a smaller error in the level can be certain, yet seldom changes an auction


class SliceSums:
    """Sums for each slice of one column. `rivals` name the other models' probabilities among the rows' columns."""

    def __init__(self, labels: Sequence[str], rivals: Sequence[str] = ()) -> None:
        self.labels, self.rivals = list(labels), list(rivals)
        self._sums = np.zeros((5 + 3 * len(rivals), GROUPS, len(labels)))

    def add(self, rows: pl.DataFrame, slices: Ints) -> SliceSums:
        """`slices` index the labels. The rows have `position_pctr`; a rival's probability may be NaN."""
        label, weight, mine = (rows[name].to_numpy().astype(float) for name in ("label", "weight", "position_pctr"))
        loss = log_loss(label, mine)
        terms = [np.ones(len(rows)), weight, weight * label, weight * mine, weight * loss]
        for rival in self.rivals:
            gap = loss - log_loss(label, rows[rival].to_numpy())
            known = weight * ~np.isnan(gap)
            terms += [known, known * label, weight * np.nan_to_num(gap)]
        self._sums += sum_by(group_of(rows), slices, len(self.labels), terms)
        return self

    def slices(self) -> dict[str, Slice]:
        """Those that have rows."""
        totals = leave_one_out(self._sums.transpose(1, 2, 0)).transpose(1, 2, 0)  # [slice, term, groups left out]
        return {
            label: Slice(int(rows[0]), views, clicks, predicted, loss, self._paired(rest))
            for label, (rows, views, clicks, predicted, loss, *rest) in zip(self.labels, totals, strict=True)
            if rows[0]
        }

    def _paired(self, terms: list[Floats]) -> dict[str, tuple[float, Floats]]:
        sums = zip(self.rivals, terms[::3], terms[1::3], terms[2::3], strict=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            return {rival: (float(clicks[0]), gap / views) for rival, views, clicks, gap in sums}


@dataclass(frozen=True)
class Slice:
    """Each array holds a sum over the slice, and then the same without each group of requests."""

    rows: int
    views: Floats
    clicks: Floats
    predicted: Floats
    loss: Floats
    rivals: dict[str, tuple[float, Floats]]
    """For each rival: the clicks on the rows that it scored, and this model's log loss there less the rival's."""

    def summary(self) -> dict[str, Any]:
        with np.errstate(divide="ignore", invalid="ignore"):
            measures = with_intervals({"log_loss": self.loss / self.views, "calibration": self.predicted / self.clicks})
        differences = {rival: interval(gap) for rival, (_, gap) in self.rivals.items()}
        return {"rows": self.rows, "clicks": float(self.clicks[0]), **measures, "differences": differences}

    def shortfalls(self, overall_calibration: float) -> dict[str, float]:
        """For each way of being worse, by how many standard errors the slice is; 0 if it has too few clicks to say."""
        clicks = float(self.clicks[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = self.clicks / self.views
            gaps = {"one_rate": (clicks, self.loss / self.views - entr(rate) - entr(1 - rate)), **self.rivals}
            found = {
                name: float(gap[0] / standard_error(gap)) if seen >= FEWEST_CLICKS else 0.0
                for name, (seen, gap) in gaps.items()
            }
        return found | {"calibration": self._miscalibration(overall_calibration)}

    def _miscalibration(self, overall: float) -> float:
        """Beyond the error of level that the whole log shares, which is no fault of this slice."""
        clicks, predicted = float(self.clicks[0]), float(self.predicted[0])
        most = max(clicks, predicted)
        if most < FEWEST_CLICKS or most <= _MISCALIBRATED * min(clicks, predicted):
            return 0.0
        excess = max(predicted / max(overall, 1) - clicks, clicks - predicted / min(overall, 1))
        return excess / max(float(standard_error(self.clicks - self.predicted)), math.sqrt(most))


def summarise_slices(columns: Mapping[str, SliceSums], overall_calibration: float | None) -> dict[str, Any]:
    """For each column and slice its figures, and under `worse` the ways in which it is clearly worse.

    Those are `calibration`, `one_rate` (one rate for the whole slice would do better) and the rivals' names. The bar
    rises with the number of tests, by Bonferroni's rule. Small slices count too, since chance can make one large
    enough to be tested.
    """
    slices = {column: sums.slices() for column, sums in columns.items()}
    tests = {
        (column, label): one.shortfalls(overall_calibration or 1.0)
        for column in slices
        for label, one in slices[column].items()
    }
    bar = -stdtrit(GROUPS - 1, _FALSE_ALARMS / 2 / max(1, sum(map(len, tests.values()))))
    return {
        column: {
            label: one.summary() | {"worse": [name for name, errors in tests[column, label].items() if errors > bar]}
            for label, one in slices[column].items()
        }
        for column in slices
    }


@dataclass(frozen=True)
class Quantiles:
    """Slices of a number that hold about as many rows each. A slice includes its upper edge."""

    edges: Floats

    @classmethod
    def of(cls, sample: Floats) -> Quantiles:
        known = sample[np.isfinite(sample)]
        edges = np.quantile(known if len(known) else [0.0], np.arange(1, _QUANTILES) / _QUANTILES, method="lower")
        return cls(np.unique(edges))

    def labels(self, edges: Iterable[str] | None = None) -> list[str]:
        """By default the edges are written with as few digits as tell them apart."""
        names = list(edges) if edges else self._shortest()
        return [
            f"up to {names[0]}",
            *(f"{low} to {high}" for low, high in pairwise(names)),
            f"over {names[-1]}",
            MISSING,
        ]

    def __call__(self, values: Floats) -> Ints:
        return np.where(np.isnan(values), len(self.edges) + 1, self.edges.searchsorted(values))

    def _shortest(self) -> list[str]:
        roundings = ([float(f"{edge:.{digits}g}") for edge in self.edges] for digits in range(3, 18))
        rounded = next(edges for edges in roundings if len(set(edges)) == len(edges))
        return [str(edge).removesuffix(".0") for edge in rounded]
