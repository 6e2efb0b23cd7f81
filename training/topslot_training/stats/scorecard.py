"""Quality measures that add up batch by batch, in memory that does not grow with the rows.

Requests are dealt into groups, and intervals come from leaving out one group at a time. Two
scorecards of the same rows have the same groups, so their difference gets a paired interval.
"""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import entr, logit

from topslot.types import Floats

GROUPS = 40
_T_95 = 2.023  # Student's t with GROUPS - 1 degrees of freedom
_BINS = 8192
_LOGIT_RANGE = (-12.0, 6.0)
MEASURES = ("log_loss", "auc", "normalized_entropy", "calibration")


def cross_entropy(label: Floats, chance: Floats) -> Floats:
    chance = np.clip(chance.astype(float), 1e-9, 1 - 1e-9)
    losses: Floats = -(label * np.log(chance) + (1 - label) * np.log1p(-chance))
    return losses


def group_of(rows: pl.DataFrame) -> np.ndarray:
    groups: np.ndarray = (rows["request"].to_numpy() >> np.uint64(20)).astype(np.int64) % GROUPS
    return groups


def leave_one_out(by_group: Floats) -> Floats:
    """The sum over all groups, then the sum without each."""
    total = by_group.sum(0, keepdims=True)
    return np.concatenate([total, total - by_group])


def interval(estimates: Floats) -> dict[str, float | None]:
    """The jackknife: `estimates` holds the full estimate, then one without each group."""
    error = _T_95 * np.sqrt((GROUPS - 1) * estimates[1:].var()) if np.isfinite(estimates).all() else np.nan
    ends = {"value": estimates[0], "low": estimates[0] - error, "high": estimates[0] + error}
    return {name: finite(value) for name, value in ends.items()}


def finite(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


class Scorecard:
    def __init__(self) -> None:
        self.rows = 0
        self._bins = np.zeros((3, GROUPS, _BINS))  # views, clicks and predicted clicks, by score
        self._loss = np.zeros(GROUPS)
        self._positions = np.zeros((3, 0))

    def add(self, rows: pl.DataFrame, chance: Floats) -> "Scorecard":
        label, weight, group = rows["label"].to_numpy(), rows["weight"].to_numpy().astype(float), group_of(rows)
        low, high = _LOGIT_RANGE
        bins = ((logit(chance).clip(low, high) - low) * ((_BINS - 1) / (high - low))).astype(np.int64)
        sums, slots = (weight, weight * label, weight * chance), rows["position"].to_numpy() - 1
        self._bins += np.reshape([np.bincount(group * _BINS + bins, s, GROUPS * _BINS) for s in sums], self._bins.shape)
        self._loss += np.bincount(group, weight * cross_entropy(label, chance), GROUPS)
        by_position = np.array([np.bincount(slots, s, self._positions.shape[1]) for s in sums], float)
        by_position[:, : self._positions.shape[1]] += self._positions
        self._positions, self.rows = by_position, self.rows + len(rows)
        return self

    def estimates(self) -> dict[str, Floats]:
        """Each measure on all rows, then without each group. Tied scores count half, whatever their order."""
        views, clicks, predicted = map(leave_one_out, self._bins)
        skips = views - clicks
        with np.errstate(divide="ignore", invalid="ignore"):
            loss, rate = leave_one_out(self._loss) / views.sum(1), clicks.sum(1) / views.sum(1)
            return {
                "log_loss": loss,
                "auc": (clicks * (skips.cumsum(1) - skips / 2)).sum(1) / (clicks.sum(1) * skips.sum(1)),
                "normalized_entropy": loss / (entr(rate) + entr(1 - rate)),
                "calibration": predicted.sum(1) / clicks.sum(1),
            }

    def against(self, other: "Scorecard") -> dict[str, dict[str, float | None]]:
        """This one's measures less the other's."""
        mine, theirs = self.estimates(), other.estimates()
        with np.errstate(invalid="ignore"):
            return {name: interval(mine[name] - theirs[name]) for name in MEASURES}

    def summary(self) -> dict[str, Any]:
        if not self.rows:
            return {"rows": 0}
        intervals = {name: interval(values) for name, values in self.estimates().items()}
        by_score = self._bins.sum(1)
        deciles = ((by_score[0].cumsum() - by_score[0] / 2) * 10 / by_score[0].sum()).astype(int).clip(0, 9)
        by_decile = np.array([np.bincount(deciles, sums, 10) for sums in by_score], float)
        return {
            "rows": self.rows,
            **{name: found["value"] for name, found in intervals.items()},
            "intervals": {name: [found["low"], found["high"]] for name, found in intervals.items()},
            "by_position": _calibration("position", self._positions),
            "by_decile": _calibration("decile", by_decile),
        }


def _calibration(name: str, sums: Floats) -> list[dict[str, Any]]:
    return [
        {
            name: i,
            "observed": clicks / views,
            "predicted": predicted / views,
            "calibration": predicted / clicks if clicks else None,
        }
        for i, (views, clicks, predicted) in enumerate(sums.T.tolist(), 1)
        if views
    ]


class Scorecards:
    """One for all logged rows and one for the randomised among them."""

    def __init__(self) -> None:
        self.logged, self.randomized = Scorecard(), Scorecard()

    def add(self, rows: pl.DataFrame, chance: Floats) -> "Scorecards":
        self.logged.add(rows, chance)
        if (random := rows["randomized"]).any():
            self.randomized.add(rows.filter(random), chance[random.to_numpy()])
        return self

    def summary(self) -> dict[str, Any]:
        return self.logged.summary() | {"randomized": self.randomized.summary() if self.randomized.rows else None}
