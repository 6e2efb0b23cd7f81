"""One id or category a row, as the hash of its text."""

import polars as pl

from topslot.features.text import polynomial_hashes
from topslot_training.data.kinds import ColumnKind
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader


def parse(texts: pl.Series) -> pl.Series:
    return pl.Series(polynomial_hashes(values.joined(texts))[: len(texts)])


KIND = ColumnKind(BatchReader.text, parse)
