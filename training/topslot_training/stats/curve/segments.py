"""A curve for each segment, such as a placement, with that segment's own slots. It may rise, as a grid's does."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from topslot.curve import Source
from topslot.types import Floats
from topslot_training.stats.curve.evidence import Evidence
from topslot_training.stats.curve.posterior import CurvePosterior, fit_curve, log_likelihood

_ODDS = 1000.0  # by which separate curves must beat one. Each of them is noisier than the shared curve.
_SLOPE_DEVIATION = 0.5  # how far a segment's steepness may differ from the overall curve's
_THIN_DEVIATION = 0.06  # a segment whose last slot is known less well than this is helped by the features
_TILTS = np.linspace(-0.6, 0.6, 121)
_TILT_DEVIATIONS = (0.03, 0.15)
"""How far the features' curves are off in steepness: hardly, if they explain the old ranker's choices, or else much."""
_CLOSE = (0.02, 0.1)  # roughnesses around the features' shape, which is precise


def by_segment(
    evidence: Evidence,
    sources: list[Source],
    overall: CurvePosterior,
    features: Callable[[], Evidence],
    steepness: float,
) -> dict[str, CurvePosterior]:
    """There are none if one curve of one length serves all. The features' curves are scaled by `steepness`."""
    if len(evidence.segments) < 2:
        return {}
    wins = {name: evidence.total(sources, evidence.slots(name), name) for name in evidence.segments}
    shared = {name: overall.mean[: len(counts)] for name, counts in wins.items()}
    own = {name: fit_curve(counts, shared[name], _SLOPE_DEVIATION) for name, counts in wins.items()}
    differ = _differ(wins)
    if max(found.deviation[-1] for found in own.values()) > _THIN_DEVIATION:
        explained = {name: features().total(["features"], len(counts), name) for name, counts in wins.items()}
        common = fit_curve(features().total(["features"], len(overall.mean))).mean
        shapes = {
            name: fit_curve(counts, common[: len(counts)], _SLOPE_DEVIATION) for name, counts in explained.items()
        }
        own, differ = _tilted(shapes, wins, steepness), differ or _differ(explained)
    if differ:
        return own
    if len(set(map(len, wins.values()))) > 1:
        return {name: CurvePosterior(mean, overall.deviation[: len(mean)]) for name, mean in shared.items()}
    return {}


def _differ(wins: dict[str, Floats]) -> bool:
    slots = max(map(len, wins.values()))
    common = fit_curve(np.sum([np.pad(counts, (0, slots - len(counts))) for counts in wins.values()], 0)).mean
    gains = (
        fit_curve(counts, common[: len(counts)], _SLOPE_DEVIATION).evidence
        - log_likelihood(counts, common[: len(counts)])
        for counts in wins.values()
    )
    return bool(sum(gains) > np.log(_ODDS))


def _tilted(shapes: dict[str, CurvePosterior], wins: dict[str, Floats], steepness: float) -> dict[str, CurvePosterior]:
    """The features give each curve's shape. The safer evidence of all segments together corrects their steepness."""
    depths = {name: np.log(np.arange(1, len(counts) + 1)) for name, counts in wins.items()}
    fits = [
        sum(log_likelihood(wins[n], steepness * shapes[n].mean + tilt * depths[n]) for n in wins) for tilt in _TILTS
    ]
    prior = sum(np.exp(-((_TILTS / deviation) ** 2) / 2) / deviation for deviation in _TILT_DEVIATIONS)
    posterior = softmax(np.array(fits) + np.log(prior))
    tilt = posterior @ _TILTS
    doubt = np.sqrt(posterior @ (_TILTS - tilt) ** 2)
    found = {}
    for name, shape in shapes.items():
        own = fit_curve(wins[name], steepness * shape.mean + tilt * depths[name], _TILT_DEVIATIONS[0], _CLOSE)
        found[name] = CurvePosterior(
            own.mean, np.sqrt(own.deviation**2 + shape.deviation**2 + (doubt * depths[name]) ** 2)
        )
    return found
