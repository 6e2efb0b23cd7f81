"""Estimates of a conversion model's loss over all impressions, from the clicked ones."""

from typing import Any

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.methods.conversion.propensity import Propensities
from topslot_training.stats.estimators import doubly_robust, ips
from topslot_training.stats.losses import log_loss
from topslot_training.stats.scorecard import GROUPS, group_of, interval, leave_one_out


class OutcomeCard:
    """The loss is log loss, or squared error for a grade. The model's own prediction is the imputed outcome."""

    def __init__(self, propensities: Propensities, graded: bool) -> None:
        self._propensities, self._graded = propensities, graded
        self._sums = np.zeros((GROUPS, 8))

    def add(self, rows: pl.DataFrame, predicted: Floats, click_probability: Floats) -> OutcomeCard:
        """The rows have `maturity`, so a conversion is predicted only as far as it could have been seen."""
        outcome, observed, weight = (rows[name].to_numpy().astype(float) for name in ("outcome", "label", "weight"))
        predicted = predicted * rows["maturity"].to_numpy().astype(float)
        propensity = self._propensities(rows, click_probability)
        error = (outcome - predicted) ** 2 if self._graded else log_loss(outcome, predicted)
        imputed = 0 * error if self._graded else log_loss(predicted, predicted)
        weighted = [ips(value, observed, propensity) for value in (1, error, predicted, outcome)]
        terms = (1, observed, observed * error, doubly_robust(error, imputed, observed, propensity), *weighted)
        self._sums += np.transpose([np.bincount(group_of(rows), weight * term, GROUPS) for term in terms])
        return self

    def estimates(self) -> dict[str, Floats]:
        views, seen, naive, robust, inverse, weighted, predicted, actual = leave_one_out(self._sums).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                "naive": naive / seen,
                "ips": weighted / views,
                "snips": weighted / inverse,
                "doubly_robust": robust / views,
                "calibration": predicted / actual,
            }

    def summary(self) -> dict[str, Any]:
        return {
            "loss": "squared_error" if self._graded else "log_loss",
            **{name: interval(values) for name, values in self.estimates().items()},
            "propensities": self._propensities.summary(),
        }
