"""Quality measures that add up batch by batch, in memory that does not grow with the rows.

Requests are hashed into groups, and intervals come from leaving out one group at a time. Two
scorecards of the same rows have the same groups, so their difference gets a paired interval.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import entr, logit

from topslot.types import Floats, Ints
from topslot_training.stats.losses import log_loss

type Interval = dict[str, float | None]
"""An estimate's `value`, and the `low` and `high` ends of its 95% interval. None is what cannot be computed."""

GROUPS = 40  # more groups steady an interval's width, and every sum is kept once for each
T_95 = 2.023  # Student's t with GROUPS - 1 degrees of freedom
FEWEST_CLICKS = 30  # with fewer, errors are too skewed for Student's t, and an interval should decide nothing
_BINS = 8192  # scores in one bin count as tied: at this many, AUC is off by less than 1e-5, for 8 MB
_LOGIT_RANGE = (-12.0, 6.0)
MEASURES = ("log_loss", "auc", "normalized_entropy", "calibration")


def group_of(rows: pl.DataFrame) -> Ints:
    """Each row's group. The rows of a request share one, since their clicks are not independent."""
    groups: Ints = (rows["request"].to_numpy() >> np.uint64(20)).astype(np.int64) % GROUPS
    return groups


def leave_one_out(by_group: Floats) -> Floats:
    """The sum over all groups, then the sum without each."""
    total = by_group.sum(0, keepdims=True)
    return np.concatenate([total, total - by_group])


def standard_error(estimates: Floats) -> Floats:
    """The jackknife. Along its first axis, `estimates` holds the full estimate and then one without each group."""
    with np.errstate(invalid="ignore"):
        errors: Floats = np.sqrt((len(estimates) - 2) * estimates[1:].var(0))
    return errors


def interval(estimates: Floats) -> Interval:
    """From the full estimate, followed by one without each group."""
    value, margin = float(estimates[0]), T_95 * float(standard_error(estimates))
    return {"value": finite(value), "low": finite(value - margin), "high": finite(value + margin)}


def sign_of(difference: Interval) -> int:
    """1 or -1 if the whole interval lies on that side of 0, and else 0."""
    return ((difference["low"] or 0) > 0) - ((difference["high"] or 0) < 0)


def with_intervals(estimates: dict[str, Floats]) -> dict[str, Any]:
    """Each measure as a plain number, and under `intervals` its low and high end."""
    found = {name: interval(values) for name, values in estimates.items()}
    ends = {name: [one["low"], one["high"]] for name, one in found.items()}
    return {name: one["value"] for name, one in found.items()} | {"intervals": ends}


def finite(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


class Scorecard:
    """Log loss, AUC, normalised entropy and calibration of one model's click probabilities."""

    def __init__(self) -> None:
        self.rows = 0
        self._bins = np.zeros((3, GROUPS, _BINS))  # views, clicks and predicted clicks, by score
        self._loss = np.zeros(GROUPS)
        self._positions: Floats = np.zeros((3, GROUPS, 0))  # the same, by position

    def add(self, rows: pl.DataFrame, probability: Floats) -> Scorecard:
        """`probability` is that of a click at each row's logged position."""
        label, weight, group = rows["label"].to_numpy(), rows["weight"].to_numpy().astype(float), group_of(rows)
        low, high = _LOGIT_RANGE
        bins = ((logit(probability).clip(low, high) - low) * ((_BINS - 1) / (high - low))).astype(np.int64)
        sums, slots = (weight, weight * label, weight * probability), rows["position"].to_numpy() - 1
        known = self._positions.shape[2]
        by_position = sum_by(group, slots, max(known, int(slots.max(initial=0)) + 1), sums)
        by_position[..., :known] += self._positions
        self._bins += sum_by(group, bins, _BINS, sums)
        self._loss += np.bincount(group, weight * log_loss(label, probability.astype(float)), GROUPS)
        self._positions, self.rows = by_position, self.rows + len(rows)
        return self

    def estimates(self) -> dict[str, Floats]:
        """Each measure on all rows, then without each group. Tied scores count half, whatever their order."""
        views, clicks, predicted = map(leave_one_out, self._bins[..., self._bins[0].any(0)])
        skips = views - clicks
        with np.errstate(divide="ignore", invalid="ignore"):
            loss, rate = leave_one_out(self._loss) / views.sum(1), clicks.sum(1) / views.sum(1)
            return {
                "log_loss": loss,
                "auc": (clicks * (skips.cumsum(1) - skips / 2)).sum(1) / (clicks.sum(1) * skips.sum(1)),
                "normalized_entropy": loss / (entr(rate) + entr(1 - rate)),
                "calibration": predicted.sum(1) / clicks.sum(1),
            }

    def against(self, other: Scorecard) -> dict[str, Interval]:
        """This one's measures less the other's."""
        mine, theirs = self.estimates(), other.estimates()
        with np.errstate(invalid="ignore"):
            return {name: interval(mine[name] - theirs[name]) for name in MEASURES}

    def summary(self) -> dict[str, Any]:
        if not self.rows:
            return {"rows": 0}
        views = self._bins[0].sum(0)
        deciles = ((views.cumsum() - views / 2) * 10 / views.sum()).astype(int).clip(0, 9)
        by_decile = np.stack([self._bins[..., deciles == decile].sum(2) for decile in range(10)], axis=2)
        return {
            "rows": self.rows,
            **with_intervals(self.estimates()),
            "by_position": _calibration("position", self._positions),
            "by_decile": _calibration("decile", by_decile),
        }


def sum_by(group: Ints, cell: Ints, cells: int, terms: Sequence[Floats]) -> Floats:
    """[term, group, cell]: the sum of each term over the rows of each group and cell."""
    index = group * cells + cell
    return np.array([np.bincount(index, term, GROUPS * cells) for term in terms], float).reshape(-1, GROUPS, cells)


def _calibration(name: str, sums: Floats) -> list[dict[str, Any]]:
    """An entry for each cell that has rows, from [views or clicks or predicted clicks, group, cell]."""
    cells = zip(*(leave_one_out(term).T for term in sums), strict=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return [
            {name: number}
            | with_intervals(
                {"observed": clicks / views, "predicted": expected / views, "calibration": expected / clicks}
            )
            for number, (views, clicks, expected) in enumerate(cells, 1)
            if views[0]
        ]


class Scorecards:
    """One for all logged rows and one for the randomised among them."""

    def __init__(self) -> None:
        self.logged, self.randomized = Scorecard(), Scorecard()

    def add(self, rows: pl.DataFrame, probability: Floats) -> Scorecards:
        self.logged.add(rows, probability)
        if (random := rows["randomized"]).any():
            self.randomized.add(rows.filter(random), probability[random.to_numpy()])
        return self

    def summary(self) -> dict[str, Any]:
        return self.logged.summary() | {"randomized": self.randomized.summary() if self.randomized.rows else None}
