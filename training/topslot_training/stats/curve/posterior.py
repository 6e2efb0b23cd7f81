"""The curve that a set of contests supports, smoothed as far as the evidence allows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from topslot.curve import CurvePoint
from topslot.types import Floats

_SLOPE_SPREAD = 1.5
_ROUGHNESSES = (0.1, 0.2, 0.4, 0.8)
Z_95 = 1.96


@dataclass(frozen=True)
class Posterior:
    """A normal belief about log examination by position. The top slot's is exactly 0."""

    mean: Floats
    spread: Floats
    fit: float = 0.0
    """The log marginal likelihood."""

    def points(self) -> list[CurvePoint]:
        values = np.exp([self.mean, self.mean - Z_95 * self.spread, self.mean + Z_95 * self.spread]).T
        return [CurvePoint(position=k, examination=x, low=low, high=high) for k, (x, low, high) in enumerate(values, 1)]


def _slopes(wins: Floats, log_curve: Floats) -> tuple[Floats, Floats]:
    """The gradient and the information of the Bradley-Terry likelihood."""
    chance = expit(log_curve - log_curve[:, None])
    games = wins + wins.T
    links = games * chance * (1 - chance)
    return (wins - games * chance).sum(0), np.diag(links.sum(0)) - links


def fit_curve(wins: Floats, around: Floats | None = None, slope_spread: float = _SLOPE_SPREAD) -> Posterior:
    """The prior is a power law plus a random walk in log position, so thin slots borrow from their neighbours."""
    centre = np.zeros(len(wins)) if around is None else around
    fits = (_fit(wins, centre, slope_spread, roughness) for roughness in _ROUGHNESSES)
    return max(fits, key=lambda found: found.fit)


def _fit(wins: Floats, centre: Floats, slope_spread: float, roughness: float) -> Posterior:
    depth = np.log(np.arange(2, len(wins) + 1))
    prior = np.linalg.inv(slope_spread**2 * np.outer(depth, depth) + roughness**2 * np.minimum.outer(depth, depth))
    mean = centre.copy()
    for _ in range(100):
        gradient, information = _slopes(wins, mean)
        precision = information[1:, 1:] + prior
        step = np.linalg.solve(precision, gradient[1:] - prior @ (mean - centre)[1:])
        largest = np.abs(step).max(initial=0)
        mean[1:] += step / max(1, largest)
        if largest < 1e-7:
            break
    away = (mean - centre)[1:]
    complexity = away @ prior @ away + np.linalg.slogdet(precision)[1] - np.linalg.slogdet(prior)[1]
    fit = np.sum(wins * log_expit(mean - mean[:, None])) - complexity / 2
    return Posterior(mean, np.sqrt(np.append(0, np.linalg.inv(precision).diagonal())), float(fit))


def tilt_disagreement(sources: list[Floats], shared: Posterior) -> float:
    """Chi-square, with one degree of freedom fewer than the sources, of how steep each wants the curve."""
    depth = np.log(np.arange(1, len(shared.mean) + 1))
    slopes = [_slopes(wins, shared.mean) for wins in sources]
    pull = np.array([gradient @ depth for gradient, _ in slopes])
    weight = np.array([depth @ information @ depth for _, information in slopes]) + 1e-9
    return float(np.sum(pull**2 / weight) - pull.sum() ** 2 / weight.sum())
