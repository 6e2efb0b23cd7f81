"""Click rates within a period: whether one position, segment or common value has lost its clicks, or gained some."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot.types import Floats, Ints
from topslot_training.data.parsed import feature_column
from topslot_training.stats.checks import MOST_EXAMPLES, Finding, deviations
from topslot_training.stats.slices import MISSING, Quantiles

_COMMON_VALUES, _COMMON_SHARE = 16, 0.01
_TOLERANCE = 1.7  # the factor by which a slice's rate may change against the other rows'
_DEVIATIONS = 4.7  # there are hundreds of slices in each period
_MATTERS = 0.04  # of the period's clicks. A change that moves fewer is reported, and holds nothing back.
_PERIOD_SECONDS = 86400
_MOST_PERIODS = 30

Slicing = tuple[str, Sequence[str], Ints, Ints]
"""A column's name, its slices' labels, and the slice of each reference row and of each new row."""


def check_slices(
    new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature], spelled: Mapping[str, Mapping[int, str]]
) -> list[Finding]:
    """`spelled` gives the text of some of each categorical feature's hashes."""
    slots = int(max(new["position"].to_numpy().max(), reference["position"].to_numpy().max())) + 1
    views, clicks = (np.bincount(reference["position"], values, slots) for values in _views_and_clicks(reference))
    by_position = clicks / np.maximum(views, 1e-9)
    period = np.zeros(len(new), np.int64)
    if "time" in new:
        period = (
            ((new["time"].max() - new["time"]) // _PERIOD_SECONDS).to_numpy().clip(max=_MOST_PERIODS).astype(np.int64)
        )
    odd = []
    for name, labels, before, now in _slicings(new, reference, features, spelled):
        rates = np.where(views > 0, 1.0, 0) if name == "position" else by_position
        past_observed, past_expected = _sums(reference, rates, before, len(labels))
        usual = (past_observed + 1) / (past_expected + past_expected.sum() / max(past_observed.sum(), 1))
        cells = (period.max() + 1) * len(labels)
        observed, expected = (a.reshape(-1, len(labels)) for a in _sums(new, rates, period * len(labels) + now, cells))
        expected, total = expected * usual, observed.sum(1, keepdims=True)
        rest = (total - observed + 0.5) / (expected.sum(1, keepdims=True) - expected + 1e-9)  # the other rows' level
        as_the_rest, shared = expected * rest, expected * total / (expected.sum(1, keepdims=True) + 1e-9)
        errors = np.hypot(deviations(observed, shared), deviations(total - observed, total - shared))
        errors /= np.sqrt(_dispersion(new) * (1 + shared / (past_observed + 1)))
        changed = np.abs(np.log((observed + 0.5) / (as_the_rest + 0.5))) > np.log(_TOLERANCE)
        for day, index in np.argwhere(changed & (errors > _DEVIATIONS) & (past_observed >= 10)):
            seen, wanted = observed[day, index], as_the_rest[day, index]
            text = f"{name} = {labels[index]} has {seen:,.0f} clicks where the other rows suggest {wanted:,.0f}"
            matters = abs(seen - wanted) > _MATTERS * total[day, 0]
            odd.append(
                (
                    matters,
                    errors[day, index],
                    text + (f", {day} to {day + 1} days before the end" if period.any() else ""),
                )
            )
    examples = [text for *_, text in sorted(odd, reverse=True)[:MOST_EXAMPLES]]
    what = "slices have a click rate far from their usual"
    return (
        [Finding(what=what, count=len(odd), examples=examples, blocking=any(matters for matters, *_ in odd))]
        if odd
        else []
    )


def _views_and_clicks(rows: pl.DataFrame) -> tuple[Floats, Floats]:
    views = rows["weight"].to_numpy().astype(float)
    return views, views * rows["label"].to_numpy()


def _sums(rows: pl.DataFrame, rates: Floats, cell: Ints, cells: int) -> tuple[Floats, Floats]:
    """Each cell's clicks, and those that its positions' `rates` would give. Positions without one are left out."""
    (views, clicks), rate = _views_and_clicks(rows), rates[rows["position"].to_numpy()]
    return np.bincount(cell, clicks * (rate > 0), cells).astype(float), np.bincount(cell, views * rate, cells).astype(
        float
    )


def _dispersion(rows: pl.DataFrame) -> float:
    clicked = rows.filter(pl.col("label") > 0)
    return float(clicked["stands_for"].to_numpy().mean()) if "stands_for" in rows and len(clicked) else 1.0


def _slicings(
    new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature], spelled: Mapping[str, Mapping[int, str]]
) -> Iterator[Slicing]:
    positions = [rows["position"].to_numpy().clip(max=_COMMON_VALUES).astype(np.int64) for rows in (reference, new)]
    yield "position", [*map(str, range(_COMMON_VALUES)), f"{_COMMON_VALUES} or lower"], positions[0], positions[1]
    for feature in features:
        before, now = (rows[feature_column(feature.name)] for rows in (reference, new))
        if feature.form == "number":
            quantiles = Quantiles.of(before.to_numpy())
            yield feature.name, quantiles.labels(), quantiles(before.to_numpy()), quantiles(now.to_numpy())
        elif feature.form == "id":
            counts = before.rename("hash").value_counts().sort("count", "hash", descending=True).head(_COMMON_VALUES)
            common = counts.filter(pl.col("count") >= _COMMON_SHARE * len(before))["hash"]
            texts = {0: MISSING, **spelled.get(feature.name, {})}
            labels = [*(texts.get(value, "one of its common values") for value in common), "its rarer values"]
            places = (
                c.replace_strict(common, range(len(common)), default=len(common), return_dtype=pl.Int64)
                for c in (before, now)
            )
            yield feature.name, labels, next(places).to_numpy(), next(places).to_numpy()
