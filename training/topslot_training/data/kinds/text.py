"""Free text, as the hashes of its words."""

import polars as pl

from topslot.features.kinds.text import words
from topslot_training.data.kinds import ColumnKind
from topslot_training.data.parsed import TYPES, as_lists
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader


def parse(texts: pl.Series) -> pl.Series:
    """Queries and titles repeat, so each distinct text is tokenised once."""
    if not len(texts):
        return pl.Series(dtype=TYPES["bag"])
    distinct = texts.unique()
    hashes, sizes = words(values.joined(distinct))
    assert sizes is not None
    places = texts.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.Int64)
    return as_lists(pl.Series(hashes), sizes).gather(places)


KIND = ColumnKind(BatchReader.text, parse)
