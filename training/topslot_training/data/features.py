"""Reads features from the batches of a log or a table."""

from collections.abc import Collection, Iterable

import polars as pl

from topslot.features.kinds.vector import MAX_WIDTH
from topslot.features.schema import Feature
from topslot_training.data.kinds import column_kinds
from topslot_training.data.parsed import all_missing, feature_column
from topslot_training.data.reading.cells import BatchReader


class FeatureReader:
    """Holds each vector to one width: its feature's if that is known, else the usual one where it is first seen."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}

    def read(self, reader: BatchReader, feature: Feature) -> pl.Series:
        kind = column_kinds()[feature.kind]
        if feature.scaling and (feature.scaling.low, feature.scaling.high) != (0, 1):
            reader.refuse_truths(feature.name)
        column = kind.parse(kind.cells(reader, feature.name))
        return self._one_width(reader, feature, column) if feature.form == "vector" else column

    def read_all(
        self, reader: BatchReader, features: Iterable[Feature], columns: Collection[str], rows: int
    ) -> dict[str, pl.Series]:
        """A feature that is not among the batch's `columns` is missing, for a table to supply."""
        return {
            feature_column(f.name): self.read(reader, f) if f.name in columns else all_missing(f, rows)
            for f in features
        }

    def _one_width(self, reader: BatchReader, feature: Feature, vectors: pl.Series) -> pl.Series:
        name, lengths = feature.name, vectors.list.len()
        if not lengths.count():
            return vectors
        width = self.widths.setdefault(name, feature.width or int(lengths.drop_nulls().mode().sort()[0]))
        expected = f"a vector of {width} numbers" if width <= MAX_WIDTH else f"a vector of at most {MAX_WIDTH} numbers"
        right = ((lengths == width) & (lengths <= MAX_WIDTH)).fill_null(True)
        reader.demand(right, name, expected)
        return vectors if right.all() else vectors.zip_with(right, all_missing(feature, 1))
