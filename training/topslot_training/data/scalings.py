"""Fits what the encoder needs to bring numbers and vectors to a common scale."""

import numpy as np

from topslot.errors import LogError
from topslot.features.scaling import NUMBER_LIMIT, Projection
from topslot.features.schema import Feature, Scaling, Schema
from topslot.types import Floats
from topslot_training.data.log import Log
from topslot_training.data.parsed import feature_column, to_parsed

_MOST_COMPONENTS = 32  # of a vector. Two vectors' components are all multiplied, so the cost grows as the square.
_PROJECTION_ROWS = 20_000
_HUGE = 1e150  # squares of this still fit in a float


def draft_schema(log: Log) -> tuple[Schema, dict[str, Projection]]:
    """The log's features with their scalings, and the pair of query and ad. Other pairs and matches are found later."""
    supplied = {name for table in log.source.tables for name in table.schema.features}
    features, projections = [], {}
    for feature in log.source.features:
        fitted: dict[str, object] = {"optional": feature.name in log.missing or feature.name in supplied}
        if feature.form == "number":
            fitted["scaling"] = fit_scaling(_sampled(log, feature))
        elif feature.form == "vector":
            if not feature.width:
                raise LogError(f"feature `{feature.name}` is empty on every row, so its width is unknown")
            projections[feature.name] = fit_projection(_sampled(log, feature, _PROJECTION_ROWS))
            fitted["components"] = len(projections[feature.name].axes)
        features.append(feature.model_copy(update=fitted))
    pair = log.config.columns.query, log.config.columns.ad
    paired = len(set(pair) & set(log.config.features.categorical)) == 2
    tables = [table.schema for table in log.source.tables]
    return Schema(features=features, pairs=[pair] if paired else [], tables=tables), projections


def grown_schema(earlier: Schema, log: Log) -> Schema:
    """For a warm start: the same inputs, with ranges that take in the new rows, as a running counter needs."""

    def grown(old: Feature, new: Feature) -> Feature:
        may_lack = old.optional or (old.name in log.missing and old.form != "number")  # a number's gap is an input
        scaling = old.scaling and _widened(old.scaling, _sampled(log, old))
        return old.model_copy(update={"optional": may_lack, "respell": new.respell, "scaling": scaling})

    features = list(map(grown, earlier.features, log.source.features, strict=True))
    return earlier.model_copy(update={"features": features, "tables": [table.schema for table in log.source.tables]})


def _sampled(log: Log, feature: Feature, rows: int | None = None) -> Floats:
    return to_parsed(feature, log.sample[feature_column(feature.name)][:rows]).values


def fit_scaling(values: Floats) -> Scaling:
    """Of a few curves from linear to logarithmic, the one that makes the values look most normal."""
    values = np.sort(values[np.isfinite(values)].clip(-_HUGE, _HUGE))
    if not len(values) or values[0] == values[-1]:
        constant = values[0] if len(values) else 0
        return Scaling(low=constant, high=constant, centre=constant, width=1, mean=0, deviation=1)
    low, high, distinct = values[0], values[-1], np.unique(values)
    median, (lower, upper) = float(np.median(values)), np.quantile(distinct, [0.25, 0.75])
    curves = [(median, (upper - lower) * stretch) for stretch in (4, 1, 0.1)]
    if low >= 0:
        curves.append((0.0, np.quantile(values[values > 0], 0.05)))
    thinned = np.append(values[:: 1 + len(values) // 5000], high)

    def likeness(curve: tuple[float, float]) -> float:
        """The normal likelihood of the transformed values, less the transform's stretching."""
        scaled = (thinned - curve[0]) / curve[1]
        return float(-np.log(np.arcsinh(scaled).std() * curve[1]) - np.log(np.hypot(scaled, 1)).mean())

    centre, width = max(((centre, max(width, 1 / _HUGE)) for centre, width in curves), key=likeness)
    scaled = np.arcsinh((values - centre) / width)
    deviation = max(scaled.std(), np.abs(scaled - scaled.mean()).max() / NUMBER_LIMIT)  # a rare spike stays within it
    return Scaling(low=low, high=high, centre=centre, width=width, mean=scaled.mean(), deviation=deviation)


def _widened(scaling: Scaling, values: Floats) -> Scaling:
    """As far as the values go, and the scaled number stays within its limit."""
    values = values[np.isfinite(values)]
    reach = (scaling.mean + np.array([-NUMBER_LIMIT, NUMBER_LIMIT]) * scaling.deviation).clip(-300, 300)
    lowest, highest = scaling.centre + scaling.width * np.sinh(reach)
    low, high = (
        np.maximum(values.min(initial=scaling.low), lowest),
        np.minimum(values.max(initial=scaling.high), highest),
    )
    return scaling.model_copy(update={"low": min(float(low), scaling.low), "high": max(float(high), scaling.high)})


def fit_projection(vectors: Floats) -> Projection:
    """`vectors` is [row, width], with NaN where one is missing."""
    given = vectors[~np.isnan(vectors[:, 0])].astype(np.float64)
    given = given if len(given) else np.zeros((1, vectors.shape[1]))
    mean = given.mean(0)
    variances, axes = np.linalg.eigh((given - mean).T @ (given - mean) / len(given))
    count = int(np.clip((variances > 1e-6 * variances[-1]).sum(), 1, _MOST_COMPONENTS))
    scaled = axes[:, ::-1][:, :count].T / (np.sqrt(max(variances[-count:].mean(), 0)) or 1.0)
    length = np.array([np.sqrt((given**2).sum(1).mean()) or 1.0])
    return Projection(*(np.ascontiguousarray(values, np.float32) for values in (mean, scaled, length)))
