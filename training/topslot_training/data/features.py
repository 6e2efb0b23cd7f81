"""Reads features from the batches of a log or a table."""

from collections.abc import Collection, Sequence
from functools import partial
from operator import call

import polars as pl

from topslot.features.kinds.vector import MAX_WIDTH
from topslot.features.schema import Feature
from topslot_training.data.kinds import column_kinds
from topslot_training.data.parsed import all_missing, feature_column
from topslot_training.data.reading.cells import BatchReader
from topslot_training.runtime.threads import on_cores, threads_for

_CELLS_A_THREAD = 50_000  # fewer are parsed before a second thread could help


class FeatureReader:
    """Holds each vector to one width: its feature's if that is known, else the usual one where it is first seen."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}

    def read_all(
        self, reader: BatchReader, features: Sequence[Feature], columns: Collection[str], rows: int
    ) -> dict[str, pl.Series]:
        """A feature that is not among the batch's `columns` is missing, for a table to supply."""
        given = [f for f in features if f.name in columns]
        found = dict(zip((f.name for f in given), self.read(reader, given), strict=True))
        return {feature_column(f.name): found[f.name] if f.name in found else all_missing(f, rows) for f in features}

    def read(self, reader: BatchReader, features: Sequence[Feature]) -> list[pl.Series]:
        cells = [self._cells(reader, f) for f in features]
        cores = threads_for(sum(map(len, cells)), _CELLS_A_THREAD)
        parsers = [partial(column_kinds()[f.kind].parse, column) for f, column in zip(features, cells, strict=True)]
        parsed = zip(features, on_cores(call, parsers, cores), strict=True)
        return [self._one_width(reader, f, column) if f.form == "vector" else column for f, column in parsed]

    def _cells(self, reader: BatchReader, feature: Feature) -> pl.Series:
        if feature.scaling and (feature.scaling.low, feature.scaling.high) != (0, 1):
            reader.refuse_truths(feature.name)
        return column_kinds()[feature.kind].cells(reader, feature.name)

    def _one_width(self, reader: BatchReader, feature: Feature, vectors: pl.Series) -> pl.Series:
        name, lengths = feature.name, vectors.list.len()
        if not lengths.count():
            return vectors
        width = self.widths.setdefault(name, feature.width or int(lengths.drop_nulls().mode().sort()[0]))
        expected = f"a vector of {width} numbers" if width <= MAX_WIDTH else f"a vector of at most {MAX_WIDTH} numbers"
        right = ((lengths == width) & (lengths <= MAX_WIDTH)).fill_null(True)
        reader.demand(right, name, expected)
        return vectors if right.all() else vectors.zip_with(right, all_missing(feature, 1))
