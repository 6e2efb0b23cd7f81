"""Rates within a day: whether one position, segment or common value has lost its clicks or orders, or gained some."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot.types import Floats, Ints
from topslot_training.data.parsed import feature_column
from topslot_training.stats.checks import MOST_EXAMPLES, Finding, deviations
from topslot_training.stats.slices import MISSING, Quantiles

_COMMON_VALUES, _COMMON_SHARE = 16, 0.01
_TOLERANCES = {"click": 1.7, "conversion": 2.5}  # the factor by which a slice's rate may change against the others'
_DEVIATIONS = 4.7  # there are hundreds of slices in each day
_MATTERS = 0.04  # of the day's events. A change that moves fewer is reported, and holds nothing back.
_FEWEST_BEFORE = 10  # events of a slice among the earlier rows
_DAY = 86400
_MOST_DAYS = 30
_REFERENCE_BLOCKS = 8

type Spellings = Mapping[str, Mapping[int, str]]
"""The text of some of each categorical feature's hashes."""


class _Slicing(NamedTuple):
    """A column's slices, and the slice of each earlier row and of each new row."""

    name: str
    labels: Sequence[str]
    before: Ints
    now: Ints


class _Table(NamedTuple):
    """[period, slice]: events, and the exposure that they came from."""

    observed: Floats
    exposure: Floats

    @classmethod
    def of(cls, rows: pl.DataFrame, rates: Floats, period: Ints, slice_: Ints, slices: int) -> _Table:
        """A row's exposure is the rate of its position. Positions without one are left out."""
        weight, rate = rows["weight"].to_numpy().astype(float), rates[rows["position"].to_numpy()]
        sums = (weight * rows["label"].to_numpy() * (rate > 0), weight * rate)
        cell, cells = period * slices + slice_, (period.max() + 1) * slices
        return cls(*(np.bincount(cell, values, cells).astype(float).reshape(-1, slices) for values in sums))

    def as_the_rest(self, usual: Floats) -> Floats:
        """Each slice's events, had its `usual` rate changed as that of the period's other rows did."""
        expected = self.exposure * usual
        others = [values.sum(1, keepdims=True) - values for values in (self.observed, expected)]
        found: Floats = expected * (others[0] + 0.5) / (others[1] + 1e-9)
        return found

    def shared_out(self, usual: Floats) -> Floats:
        """The period's events, divided among the slices as their `usual` rates would."""
        expected = self.exposure * usual
        found: Floats = expected * self.observed.sum(1, keepdims=True) / (expected.sum(1, keepdims=True) + 1e-9)
        return found

    def errors(self, usual: Floats) -> Floats:
        """How far each slice is from its share, in standard deviations of independent events."""
        total, shared = self.observed.sum(1, keepdims=True), self.shared_out(usual)
        return np.hypot(deviations(self.observed, shared), deviations(total - self.observed, total - shared))


def check_slices(
    new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature], spelled: Spellings, event: str = "click"
) -> list[Finding]:
    """`label` is the rate of the `event` on each row, and the rows are oldest first."""
    if not (len(new) and reference["label"].sum()):
        return []
    slots = 1 + int(max(rows["position"].to_numpy().max() for rows in (new, reference)))
    views = np.bincount(reference["position"], reference["weight"], slots)
    by_position = np.bincount(reference["position"], reference["weight"] * reference["label"], slots) / (views + 1e-9)
    day, block = _days_before_the_end(new), np.arange(len(reference)) * _REFERENCE_BLOCKS // len(reference)
    odd = []
    for name, labels, before, now in _slicings(new, reference, features, spelled):
        rates = np.where(views > 0, 1.0, 0) if name == "position" else by_position
        past = _Table.of(reference, rates, block, before, len(labels))
        table = _Table.of(new, rates, day, now, len(labels))
        known, exposure = past.observed.sum(0), past.exposure.sum(0)
        usual = (known + 1) / (exposure + exposure.sum() / max(known.sum(), 1))
        variance = _dispersion(past, usual, _least_dispersion(new)) * (1 + table.shared_out(usual) / (known + 1))
        errors, expected = table.errors(usual) / np.sqrt(variance), table.as_the_rest(usual)
        changed = np.abs(np.log((table.observed + 0.5) / (expected + 0.5))) > np.log(_TOLERANCES[event])
        for ago, index in np.argwhere(changed & (errors > _DEVIATIONS) & (known >= _FEWEST_BEFORE)).tolist():
            seen, wanted = table.observed[ago, index], expected[ago, index]
            text = f"{name} = {labels[index]} has {seen:,.0f} {event}s where the other rows suggest {wanted:,.0f}"
            text += f", {ago} to {ago + 1} days before the end" if day.any() else ""
            odd.append((abs(seen - wanted) > _MATTERS * table.observed[ago].sum(), errors[ago, index], text))
    examples = [text for *_, text in sorted(odd, reverse=True)[:MOST_EXAMPLES]]
    what, blocking = f"slice(s) have a {event} rate far from their usual", any(matters for matters, *_ in odd)
    return [Finding(what=what, count=len(odd), examples=examples, blocking=blocking)] if odd else []


def check_conversion_slices(
    new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature], spelled: Spellings
) -> list[Finding]:
    """Some products take longer to order, so earlier orders count only if they were about as quick as the new ones."""
    if "conversion_time" in new and "conversion_time" in reference:
        delay = pl.col("conversion_time") - pl.col("time")
        if (longest := new.select(delay.quantile(0.9)).item()) is not None:
            reference = reference.with_columns(pl.col("outcome") * (delay <= longest).fill_null(True))
    as_rows = {
        "weight": pl.col("weight") * pl.col("label"),
        "label": pl.col("outcome").fill_null(0),
        "position": pl.lit(1),
    }
    new, reference = (rows.filter(pl.col("label") > 0).with_columns(**as_rows) for rows in (new, reference))
    return check_slices(new, reference, features, spelled, "conversion")


def _days_before_the_end(rows: pl.DataFrame) -> Ints:
    time = rows["time"].to_numpy() if "time" in rows else np.zeros(len(rows))
    days: Ints = ((time.max() - time) // _DAY).clip(max=_MOST_DAYS).astype(np.int64)
    return days


def _dispersion(past: _Table, usual: Floats, least: float) -> Floats:
    """[slice]: how much more it varied among the earlier rows than independent events do.

    Blocks are few, so each slice's own figure is averaged with that of the column's other slices.
    """
    counted = past.shared_out(usual) >= 2
    squares, blocks = (past.errors(usual) ** 2 * counted).sum(0), (counted.sum(0) - 1).clip(0)
    pooled = squares[blocks > 0].sum() / max(blocks.sum(), 1)
    averaged: Floats = (squares * (blocks > 0) + _REFERENCE_BLOCKS * pooled) / (blocks + _REFERENCE_BLOCKS)
    return averaged.clip(least)


def _least_dispersion(rows: pl.DataFrame) -> float:
    """An event that stands for several varies as much as they would together."""
    hits = rows.filter(pl.col("label") > 0)
    return float(hits["stands_for"].to_numpy().mean()) if "stands_for" in rows and len(hits) else 1.0


def _slicings(
    new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature], spelled: Spellings
) -> Iterator[_Slicing]:
    positions = (rows["position"].to_numpy().clip(max=_COMMON_VALUES).astype(np.int64) for rows in (reference, new))
    yield _Slicing("position", [*map(str, range(_COMMON_VALUES)), f"{_COMMON_VALUES} or lower"], *positions)
    for feature in features:
        before, now = (rows[feature_column(feature.name)] for rows in (reference, new))
        if feature.form == "number":
            quantiles = Quantiles.of(before.to_numpy())
            yield _Slicing(feature.name, quantiles.labels(), quantiles(before.to_numpy()), quantiles(now.to_numpy()))
        elif feature.form == "id":
            counts = before.rename("hash").value_counts().top_k(_COMMON_VALUES, by=["count", "hash"])
            common = counts.filter(pl.col("count") >= _COMMON_SHARE * len(before))["hash"].sort()
            texts = {0: MISSING, **spelled.get(feature.name, {})}
            labels = [*(texts.get(value, "one of its common values") for value in common), "its rarer values"]
            places = (
                column.replace_strict(common, range(len(common)), default=len(common), return_dtype=pl.Int64)
                for column in (before, now)
            )
            yield _Slicing(feature.name, labels, *(column.to_numpy() for column in places))
