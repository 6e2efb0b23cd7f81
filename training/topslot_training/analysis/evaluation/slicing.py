"""Turns any column of a log into slices: one for each value, or for each quantile of a number."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from topslot.errors import ConfigError
from topslot.features.text import mixed, salt_of
from topslot.scorer import Scorer
from topslot.types import Ints
from topslot_training.config import Columns
from topslot_training.data.parsed import feature_column
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader, numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.rows import Carried
from topslot_training.stats.slices import MISSING, NEW_ADS, OTHER, Quantiles

_MOST_VALUES = 1000  # the commonest get a slice each, at about 4 KB; the rest share one
_FEW_NUMBERS = 12  # a number with no more values than this is sliced by value, and not by quantile
_NAMED_AS_ID = re.compile(r"(^|[_ ])(id|ID)$|[a-z]Id$")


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


def slice_column(name: str, file: LogFile, scorer: Scorer, columns: Columns) -> Carried:
    """How to read a column: as the version reads it, or else by what the first of its cells look like."""
    cells = _first_cells(file, name)
    kind: str | None = next((f.kind for f in scorer.manifest.encoder.features if f.name == name), None)
    if kind == "vector" or (cells.dtype in (pl.List, pl.Array) and values.lists(cells).explode().dtype.is_float()):
        raise ConfigError(f"`{name}` holds vectors, which do not make slices")
    if kind == "list" or cells.dtype in (pl.List, pl.Array):
        return Carried(name, f"by:{name}", BatchReader.lists)
    if name == columns.time or cells.dtype == pl.Datetime:
        return Carried(name, f"by time:{name}", lambda reader, _: reader.time(name, optional=True))
    if kind == "numeric" or (kind is None and not _NAMED_AS_ID.search(name) and holds_numbers(file, name)):
        return Carried(name, f"by:{name}", BatchReader.number)
    return Carried(name, f"by:{name}", BatchReader.text)


def _first_cells(file: LogFile, name: str) -> pl.Series:
    return next((batch[name] for batch, _ in numbered_batches(file, [name])), pl.Series(name, []))


def holds_numbers(file: LogFile, name: str) -> bool:
    """By the column's type, or in a text file by its first cells."""
    cells = _first_cells(file, name)
    if not file.numbers_as_text:
        return cells.dtype.is_numeric()
    digits = values.texts(cells).str.contains(r"^\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*$")
    return bool(digits.any() and (digits | values.is_blank(cells)).all())


def slicer_of(carried: Carried, sample: pl.DataFrame, columns: Columns) -> Slicer:
    """The slices are chosen on a sample of the log."""
    name, column, _ = carried
    cells = sample[column]
    if column.startswith("by time:") or (cells.dtype.is_float() and name != columns.position and _is_varied(cells)):
        quantiles = Quantiles.of(cells.to_numpy())
        times = [f"{datetime.fromtimestamp(t, UTC):%F %T}" for t in quantiles.edges] if column != f"by:{name}" else None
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
