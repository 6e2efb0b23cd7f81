"""Any number of categories a row, as their hashes."""

import polars as pl

from topslot_training.data.kinds import ColumnKind, categorical
from topslot_training.data.parsed import as_lists
from topslot_training.data.reading.cells import BatchReader


def parse(lists: pl.Series) -> pl.Series:
    tokens = categorical.parse(lists.explode(empty_as_null=True).fill_null(""))
    return as_lists(tokens, lists.list.len().clip(1).to_numpy())


KIND = ColumnKind(BatchReader.lists, parse)
