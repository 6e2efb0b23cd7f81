"""Effects that wander and come back, as during a sale: an Ornstein-Uhlenbeck process on top of an id's lasting effect.

Two moments' drifts have the correlation 2^(-gap / half_life). A click therefore says most about the hours around it,
and what it taught fades at that rate. Time is cut into a few stretches, whose middles are the *knots*.
"""

from typing import NamedTuple

import numpy as np

from topslot.types import Floats, Ints

MOST_KNOTS = 24  # more follow quicker changes, and multiply the weights of each drifting field
_VARIANCES = np.geomspace(0.001, 2, 9)
_HALF_LIVES = np.array([1e-6, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2])
"""As shares of the log's span. The first is noise from one stretch to the next, which predicts nothing."""


class Stretches(NamedTuple):
    """Time cut into stretches with equally many rows."""

    starts: Floats
    """Of all but the first."""
    knots: Floats

    @classmethod
    def of(cls, time: Floats, count: int) -> Stretches:
        edges = np.unique(np.quantile(time[:: 1 + len(time) // 10_000], np.arange(1, count) / count, method="higher"))
        starts = edges[edges > time.min()]
        of_row = starts.searchsorted(time, "right")
        return cls(starts, np.bincount(of_row, time) / np.bincount(of_row))

    def at(self, time: Floats | float) -> Ints:
        return np.asarray(self.starts.searchsorted(time, "right"))


def correlation(gap: Floats | float, half_life: Floats | float) -> Floats:
    return np.asarray(np.exp2(-np.abs(gap) / half_life))


def basis(knots: Floats, half_life: float) -> Floats:
    """B [knot, weight], such that B u is the drift at the knots if the weights u are independent.

    The first weight is the drift at the first knot, so that what earlier rows said can be its prior. The others are
    the principal shapes of what is left, which keeps the solver's problem nearly diagonal.
    """
    covariance = correlation(knots[:, None] - knots, half_life)
    variances, shapes = np.linalg.eigh(covariance - np.outer(covariance[0], covariance[0]))
    return np.column_stack([covariance[0], (shapes * np.sqrt(variances.clip(0)))[:, 1:]]).astype(np.float32)


def certainty_after(start: Floats, information: Floats, knots: Floats, half_life: float, variance: float) -> Floats:
    """The share of the drift's variance that is explained at the last knot. `information` is [id, knot]."""
    certainty = start
    for gap, more in zip(np.diff(knots, prepend=knots[0]), information.T, strict=True):
        doubt = 1 - certainty * correlation(gap, half_life) ** 2
        certainty = 1 - doubt / (1 + more * variance * doubt)
    return certainty


class DriftEvidence(NamedTuple):
    """The drift that explains a field best, and the log-likelihood that it gains over none."""

    gain: float
    half_life: float
    variance: float


def weigh_drift(estimates: Floats, information: Floats, knots: Floats, lasting_variance: float) -> DriftEvidence:
    """Tries a grid of half-lives and variances on each id's `estimates` [id, knot] of its effect.

    A Kalman filter gives each one's likelihood. It also runs on a constant, which integrates the lasting effect out.
    """
    half_lives, variances = np.meshgrid(_HALF_LIVES * (knots[-1] - knots[0]), np.append(0, _VARIANCES), indexing="ij")
    half_life, variance = half_lives[..., None], variances[..., None]
    doubt = variance + np.zeros(len(estimates))
    predicted, constant, misfit, shared, weight, complexity = np.zeros((6, *doubt.shape))
    for gap, estimate, precision in zip(np.diff(knots, append=knots[-1]), estimates.T, information.T, strict=True):
        error, constant_error, growth = estimate - predicted, 1 - constant, 1 + precision * doubt
        trust, kept = precision / growth, correlation(gap, half_life)
        misfit += trust * error**2
        shared += trust * error * constant_error
        weight += trust * constant_error**2
        complexity += np.log(growth)
        predicted = kept * (predicted + doubt * trust * error)
        constant = kept * (constant + doubt * trust * constant_error)
        doubt = kept**2 * doubt / growth + (1 - kept**2) * variance
    lasting = np.log1p(lasting_variance * weight) - shared**2 / (weight + 1 / lasting_variance)
    likelihood = -(misfit + complexity + lasting).sum(-1) / 2
    best = np.unravel_index(likelihood[1:].argmax(), likelihood[1:].shape)
    return DriftEvidence(float(likelihood[1:][best] - likelihood[0].max()), half_lives[1:][best], variances[1:][best])
