"""Estimates of the mean error over all impressions, when the error is seen only on some.

All have one signature. `observed` is 1 where the outcome is seen, `propensity` the probability of that,
`error` is ignored elsewhere, and `imputed` is a guess at the error for every row.
"""

from typing import NamedTuple

from torch import Tensor

from topslot_training.stats import estimators


class Errors(NamedTuple):
    """Each is [row]."""

    error: Tensor
    imputed: Tensor
    observed: Tensor
    propensity: Tensor
    weight: Tensor

    def mean(self, values: Tensor, among: Tensor | float = 1.0) -> Tensor:
        """A weighted mean, which is 0 over no rows."""
        weight = self.weight * among
        return (weight * values).sum() / weight.sum().clamp(min=1e-12)


def eib(rows: Errors) -> Tensor:
    """Error imputation: unbiased only if the imputed errors are right."""
    return rows.mean(rows.observed * rows.error + (1 - rows.observed) * rows.imputed)


def ips(rows: Errors) -> Tensor:
    """Inverse propensity scoring: unbiased if the propensities are right."""
    return rows.mean(estimators.ips(rows.error, rows.observed, rows.propensity))


def snips(rows: Errors) -> Tensor:
    return rows.mean(rows.error, among=rows.observed / rows.propensity)


def doubly_robust(rows: Errors) -> Tensor:
    """Unbiased if either the propensities or the imputed errors are right."""
    return rows.mean(estimators.doubly_robust(rows.error, rows.imputed, rows.observed, rows.propensity))


def imputation_error(rows: Errors) -> Tensor:
    """What joint learning fits the imputation to."""
    return rows.mean(estimators.ips((rows.error - rows.imputed) ** 2, rows.observed, rows.propensity))


def variance_weights(rows: Errors) -> Tensor:
    return rows.observed * (1 - rows.propensity) / rows.propensity**2


def imputation_variance(rows: Errors) -> Tensor:
    """In expectation, the variance of `doubly_robust` times the number of rows."""
    return rows.mean(variance_weights(rows) * (rows.error - rows.imputed) ** 2)
