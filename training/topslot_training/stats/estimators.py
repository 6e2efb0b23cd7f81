"""Estimators of a mean over all rows, when the value is observed on only some of them.

Each function gives one term a row, and the mean of the terms is the estimate. They use arithmetic alone, so they take
NumPy arrays, torch tensors (with gradients), polars expressions or plain numbers. `observed` is 1 where the value is
seen and 0 elsewhere, and `propensity` is the probability of its being seen. An unobserved value must still be finite.
"""

from typing import Any


def ips[Values: Any](value: Values, observed: Values, propensity: Values) -> Values:
    """Inverse propensity scoring (Horvitz and Thompson 1952): unbiased if the propensities are right."""
    terms: Values = observed * value / propensity
    return terms


def doubly_robust[Values: Any](value: Values, imputed: Values, observed: Values, propensity: Values) -> Values:
    """A guess at every row's value, corrected by IPS (Dudík, Langford and Li 2011).

    It is unbiased if either the propensities or the `imputed` values are right.
    """
    terms: Values = imputed + ips(value - imputed, observed, propensity)
    return terms
