"""Features that give away the label or the position. A model that has one is useless at auction."""

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.features.schema import Feature
from topslot.features.text import join, polynomial_hashes
from topslot.types import Floats, Ints
from topslot_training.data.log import Log
from topslot_training.data.parsed import feature_column, is_missing

_GIVES_AWAY = 0.95
_FEWEST_OF_A_KIND = 5
_BY_CHANCE = 0.03  # an honest feature's few marked rows may all be clicks this often, and then teach nothing anyway
_FIRST_LOOK = 100  # rows, which are enough to clear nearly every feature of being a copy
_NEARLY_ALL = 0.98  # of the marked rows: a few clicks are always lost


def find_leaks(log: Log) -> dict[str, str]:
    """Each suspect feature, and what is wrong with it."""
    sample, columns = log.sample, log.config.columns
    labels = {"click": sample["label"].to_numpy()}
    if columns.conversion:
        labels["conversion"] = sample["outcome"].to_numpy()
    if columns.impressions:  # the counts that the rates were made from
        views = (sample["weight"] / sample.get_column("stands_for", default=pl.Series([1.0]))).to_numpy()
        counts = np.cumprod([views, *labels.values()], axis=0)[1:].round()
        labels = dict(zip(labels, counts, strict=True))
    leaks = {}
    for feature in log.config.features.declared():
        column = sample[feature_column(feature.name)]
        if feature.name in (columns.ad, columns.query):
            continue
        if marked := _set_only_on_clicks(log, column):
            leaks[feature.name] = f"it is set on {marked:,} rows, and only on clicked ones"
        if feature.form in ("bag", "vector"):
            continue
        for name, label in labels.items():
            if _copies(feature, column, label) or _explained(_groups(column, label), label) > _GIVES_AWAY:
                leaks[feature.name] = f"it gives away the {name}"
        positions = sample["position"].to_numpy()
        if any(_copies(feature, column, positions + shift) for shift in (-1, 0, 1)):
            leaks[feature.name] = "it is a copy of the position"
    return leaks


def refuse_leaks(log: Log) -> None:
    for name, fault in find_leaks(log).items():
        raise LogError(
            f"feature `{name}` is a leak: {fault}, so it is unknown at auction time. Take it out of the config"
        )


def _set_only_on_clicks(log: Log, column: pl.Series) -> int:
    """How many rows it marks, if the others hold its usual value or none. All rows count, since those may be few."""
    unclicked = column.filter(log.sample["label"] == 0)
    present = unclicked.filter(~is_missing(unclicked)).hash()
    usual = present.mode().sort().head(int(len(present) > (1 - _NEARLY_ALL) * len(unclicked))).implode()

    def count(rows: pl.DataFrame) -> Floats:
        cells, clicked = rows[column.name], rows["label"] > 0
        marked = ~is_missing(cells) & ~cells.hash().is_in(usual)
        return np.array([marked.sum(), (marked & clicked).sum(), clicked.sum()], float)

    marks, marked_clicks, _ = count(log.sample)
    if len(unclicked) < _FEWEST_OF_A_KIND or marked_clicks < 0.9 * marks:
        return 0
    marks, marked_clicks, clicks = log.group.all_reduce(sum(map(count, log.batches()), np.zeros(3)))
    by_chance = (clicks / log.rows) ** marked_clicks
    return int(marks) if marks > 1 and marked_clicks >= _NEARLY_ALL * marks and by_chance < _BY_CHANCE else 0


def _copies(feature: Feature, column: pl.Series, values: Floats | Ints) -> bool:
    def agree(rows: int) -> bool:
        distinct, index = np.unique(values[:rows], return_inverse=True)
        if feature.kind == "categorical":
            distinct = polynomial_hashes(join(distinct.tolist()))
        return bool(np.all(column[:rows].to_numpy() == distinct[index]))

    if not (agree(_FIRST_LOOK) and agree(len(values))):
        return False
    return bool(len(values) - np.unique_counts(values).counts.max() >= _FEWEST_OF_A_KIND)


def _groups(column: pl.Series, label: Floats) -> Ints:
    """A category's rows, or a number's rows between quantiles of the clicked and of the unclicked."""
    if column.dtype == pl.UInt64:
        return column.rank("dense").to_numpy()
    values = np.nan_to_num(column.to_numpy(), nan=-1e308)
    sides = [values[side] for side in (label > 0, label == 0) if side.any()]
    edges = np.unique([np.quantile(side, np.linspace(0, 1, 9), method="nearest") for side in sides])
    groups: Ints = edges.searchsorted(values, "left") + edges.searchsorted(values, "right")
    return groups


def _explained(groups: Ints, label: Floats) -> float:
    """The share of the label's variance that the other rows of each group explain."""
    if np.any(label * (1 - label)) or min(label.sum(), (1 - label).sum()) < _FEWEST_OF_A_KIND:
        return 0.0
    counts, sums = np.bincount(groups)[groups], np.bincount(groups, label)[groups]
    others = np.where(counts > 1, (sums - label) / np.maximum(counts - 1, 1), label.mean())
    return float(
        1 - np.sum((counts > 1) * (label - others) ** 2 + (counts == 1) * label.var()) / (label.var() * len(label))
    )
