"""Decides which of a log's evidence about the curve to believe."""

from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl

from topslot.curve import Curve, Source
from topslot_training.data.log import Log
from topslot_training.stats.curve.evidence import Evidence, moving
from topslot_training.stats.curve.pooling import trust_in_movement
from topslot_training.stats.curve.posterior import CurvePosterior, fit_curve
from topslot_training.stats.curve.segments import by_segment

_USABLE_DEVIATION: dict[Source, float] = {"randomized": 0.35, "movement": 0.15}
"""A source counts if it pins a typical slot's log examination this well. Moving ads are less safe."""
_THIN_DEVIATION = 0.06  # moving ads that say less than this are helped by the features, at the risk of their bias
_FEATURES_SLOPE_DEVIATION = 0.12  # how far the features' curve is taken to be off

NOTES: dict[Source, str] = {
    "randomized": "Measured on the randomised pages.",
    "movement": "Measured on ads that moved between positions. This holds unless the ranker used a signal, "
    "varying from request to request, that also predicts clicks; only randomised pages can check that.",
    "pooled": "Randomised pages and ads that moved between positions agree, and are pooled.",
    "features": "Not identifiable: too few clicks on randomised pages and on ads that move. The curve is what is "
    "left of the raw CTR once the features have explained what they can, flattened where ads stay in one slot. "
    "It is a guess, and so is the level of pctr: `topslot serve --explore` collects what would settle both.",
    "none": "The log has one position or none, so there is no curve to measure.",
}


def _typical_deviation(log: Log, found: CurvePosterior) -> float:
    """Of the slots below the top, each weighted by its clicks, or all alike if the log shows only the top."""
    return float(
        np.average(found.deviation[1:], weights=np.pad(log.clicks, (0, len(found.mean)))[1 : len(found.mean)] + 1e-9)
    )


def estimates(log: Log, evidence: Evidence) -> dict[Source, CurvePosterior]:
    """Each source's own curve, if it has enough to say about the slots that the log uses most."""
    slots = max(evidence.slots(), len(log.views))
    alone = {source: fit_curve(evidence.total([source], slots)) for source in _USABLE_DEVIATION if slots > 1}
    return {name: found for name, found in alone.items() if _typical_deviation(log, found) < _USABLE_DEVIATION[name]}


def _stuck_share(rows: pl.DataFrame) -> float:
    """The share of rows whose unit never moves.

    For those, a ranker's good choices pass for position. The truth lies between the features' curve and a flat one,
    and halfway does the least harm.
    """
    return 1 - len(moving(rows)) / len(rows) if "ad" in rows else 0.0


def choose_curve(log: Log, evidence: Evidence, from_features: Callable[[], Evidence]) -> Curve:
    """`from_features` gives the features' evidence. It is slow, and called only if it is needed."""
    slots = max(evidence.slots(), len(log.views))
    sources, note = list(estimates(log, evidence)), ""
    if not sources and np.count_nonzero(log.views) == 1:
        flat = CurvePosterior(np.zeros(slots), np.zeros(slots))
        return Curve(identifiable=False, source="none", positions=flat.points(), note=NOTES["none"])
    source: Source = "pooled" if len(sources) > 1 else next(iter(sources), "features")
    if source == "pooled":
        trust = trust_in_movement(evidence.total(["randomized"], slots), evidence.total(["movement"], slots))
        evidence = evidence.discounted("movement", trust.share)
        if trust.probability < 1 / 2:
            source = "randomized"
            note = " Ads that moved give another curve, as when the ranker uses a signal that the log lacks."
    wins = evidence.total(sources or list(_USABLE_DEVIATION), slots)
    overall, features, steepness = fit_curve(wins), cache(from_features), 1.0
    if not sources:
        steepness = 1 - (doubt := _stuck_share(log.sample) / 2)
        overall = fit_curve(
            wins,
            steepness * fit_curve(features().total(["features"], slots)).mean,
            _FEATURES_SLOPE_DEVIATION + doubt / 2,
        )
    elif source == "movement" and _typical_deviation(log, overall) > _THIN_DEVIATION:
        overall = fit_curve(wins, fit_curve(features().total(["features"], slots)).mean, _FEATURES_SLOPE_DEVIATION)
        note = " Few moved, so the curve leans on what the features suggest."
    segments = by_segment(evidence, sources, overall, features, steepness)
    return Curve(
        identifiable=bool(sources),
        source=source,
        positions=overall.points(),
        note=NOTES[source] + note,
        segment=log.config.columns.segment if segments else None,
        segments={name: found.points() for name, found in segments.items()},
    )
