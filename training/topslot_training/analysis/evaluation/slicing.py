"""Turns any column of a log into slices: one for each value, or for each quantile of a number."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from topslot.features.text import mixed, salt_of
from topslot.scorer import Scorer
from topslot.types import Ints
from topslot_training.analysis.evaluation.slice_columns import SliceColumn
from topslot_training.config import Columns
from topslot_training.data.parsed import feature_column
from topslot_training.data.reading import values
from topslot_training.stats.slices import MISSING, NEW_ADS, OTHER, Quantiles

_MOST_VALUES = 1000  # the commonest get a slice each, at about 4 KB; the rest share one
_FEW_NUMBERS = 12  # a number with no more values than this is sliced by value, and not by quantile


@dataclass(frozen=True)
class Slicer:
    """`place` gives the index among `labels` of each value of the rows' `column`. A list is in each value's slice."""

    name: str
    column: str
    labels: list[str]
    place: Callable[[pl.Series], Ints]

    def __call__(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
        if rows[self.column].dtype == pl.List:
            rows = rows.with_columns(pl.col(self.column).list.unique()).explode(self.column, empty_as_null=True)
        return rows, self.place(rows[self.column])


def slicer_of(source: SliceColumn, sample: pl.DataFrame, columns: Columns) -> Slicer:
    """The slices are chosen on a sample of the log."""
    name, column = source.name, source.carried.alias
    cells = sample[column]
    if source.is_time or (cells.dtype.is_float() and name != columns.position and _is_varied(cells)):
        quantiles = Quantiles.of(cells.to_numpy())
        times = [f"{datetime.fromtimestamp(edge, UTC):%F %T}" for edge in quantiles.edges] if source.is_time else None
        return Slicer(name, column, quantiles.labels(times), lambda cells: quantiles(cells.to_numpy()))
    cells = cells.explode(empty_as_null=True) if cells.dtype == pl.List else cells
    counts = cells.drop_nulls().rename("value").value_counts().sort("count", "value", descending=[True, False])
    common = counts["value"].head(_MOST_VALUES)
    known = [text for text in values.texts(common.sort() if cells.dtype.is_float() else common) if text]
    labels = list(dict.fromkeys([*known, MISSING, OTHER]))
    places = {label: i for i, label in enumerate(labels)} | {"": labels.index(MISSING)}

    def place(cells: pl.Series) -> Ints:
        return values.texts(cells).replace_strict(places, default=places[OTHER], return_dtype=pl.Int64).to_numpy()

    return Slicer(name, column, labels, place)


def _is_varied(numbers: pl.Series) -> bool:
    return numbers.drop_nulls().n_unique() > _FEW_NUMBERS


def new_ads(scorer: Scorer, ad: str | None) -> list[Slicer]:
    """Ads that the version has never seen, and the rest; nothing unless the ad is one of its features."""
    if ad not in [f.name for f in scorer.manifest.encoder.select("categorical")]:
        return []

    def place(keys: pl.Series) -> Ints:
        return (scorer.encoder.vocabulary.lookup(mixed(keys.to_numpy(), salt_of(str(ad))), -1) < 0).astype(np.int64)

    return [Slicer(NEW_ADS, feature_column(str(ad)), ["established", "new"], place)]
