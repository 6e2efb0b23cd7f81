"""The curve that some win counts support, smoothed as far as the evidence allows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from topslot.curve import CurvePoint
from topslot.types import Floats

_SLOPE_DEVIATION = 1.5  # of the power law's exponent: wide enough for any real page
_ROUGHNESSES = (0.1, 0.2, 0.4, 0.8)  # tried for the random walk. Low smooths noise away; high lets a grid's curve rise.
Z_95 = 1.96


@dataclass(frozen=True)
class CurvePosterior:
    """A normal distribution over log examination, as [slot]. The top slot's is exactly 0."""

    mean: Floats
    deviation: Floats
    evidence: float = 0.0
    """The log marginal likelihood."""

    def points(self) -> list[CurvePoint]:
        values = np.exp([self.mean, self.mean - Z_95 * self.deviation, self.mean + Z_95 * self.deviation]).T
        return [CurvePoint(position=k, examination=x, low=low, high=high) for k, (x, low, high) in enumerate(values, 1)]


def log_likelihood(wins: Floats, log_curve: Floats) -> float:
    return float(np.sum(wins * log_expit(log_curve - log_curve[:, None])))


def _derivatives(wins: Floats, log_curve: Floats) -> tuple[Floats, Floats]:
    """The gradient [slot] and the information [slot, slot] of the Bradley-Terry log-likelihood."""
    probability = expit(log_curve - log_curve[:, None])
    comparisons = wins + wins.T
    links = comparisons * probability * (1 - probability)
    return (wins - comparisons * probability).sum(0), np.diag(links.sum(0)) - links


def fit_curve(
    wins: Floats,
    around: Floats | None = None,
    slope_deviation: float = _SLOPE_DEVIATION,
    roughnesses: tuple[float, ...] = _ROUGHNESSES,
) -> CurvePosterior:
    """The prior is a power law plus a random walk in log position, so thin slots borrow from their neighbours.

    `wins` is [loser, winner]. The prior is centred on the log curve `around`, or on a flat one.
    """
    centre = np.zeros(len(wins)) if around is None else around
    fits = (_fit(wins, centre, slope_deviation, roughness) for roughness in roughnesses)
    return max(fits, key=lambda found: found.evidence)


def _fit(wins: Floats, centre: Floats, slope_deviation: float, roughness: float) -> CurvePosterior:
    depth = np.log(np.arange(2, len(wins) + 1))
    prior = np.linalg.inv(slope_deviation**2 * np.outer(depth, depth) + roughness**2 * np.minimum.outer(depth, depth))
    mean = centre.copy()
    for _ in range(100):
        gradient, information = _derivatives(wins, mean)
        precision = information[1:, 1:] + prior
        step = np.linalg.solve(precision, gradient[1:] - prior @ (mean - centre)[1:])
        largest = np.abs(step).max(initial=0)
        mean[1:] += step / max(1, largest)
        if largest < 1e-7:
            break
    away = (mean - centre)[1:]
    complexity = away @ prior @ away + np.linalg.slogdet(precision)[1] - np.linalg.slogdet(prior)[1]
    deviation = np.sqrt(np.append(0, np.linalg.inv(precision).diagonal()))
    return CurvePosterior(mean, deviation, log_likelihood(wins, mean) - float(complexity) / 2)


def tilt(wins: Floats, log_curve: Floats) -> tuple[float, float]:
    """How much flatter than this curve the win counts want it, as a power of the position, with its variance."""
    depth, (gradient, information) = np.log(np.arange(1, len(log_curve) + 1)), _derivatives(wins, log_curve)
    variance = 1 / float(depth @ information @ depth + 1e-9)
    return float(gradient @ depth) * variance, variance
