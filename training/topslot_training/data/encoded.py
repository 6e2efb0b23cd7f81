"""Rows with the graph's inputs beside them, so that both can be kept and shuffled as one frame."""

import numpy as np
import polars as pl

from topslot.features.encoder import Encoder, list_inputs, list_names
from topslot.features.parsed import Parsed
from topslot.types import Arrays
from topslot_training.data.parsed import as_lists, feature_column, is_missing, parsed_features

_INPUT, _BAG = "input:", "bag:"
ENCODED = pl.selectors.starts_with(_INPUT, _BAG)


def encode(encoder: Encoder, rows: pl.DataFrame) -> Arrays:
    """The graph's inputs for rows that `RowReader` has read. The encoder's tables supply what they lack."""
    return encoder.assemble(completed(encoder, rows))


def completed(encoder: Encoder, rows: pl.DataFrame) -> dict[str, Parsed]:
    """Every feature's parsed values in those rows, with the tables' filled in."""
    supplied = {name for table in encoder.schema.tables[: len(encoder.tables)] for name in table.features}
    given = (
        f
        for f in encoder.schema.features
        if f.name not in supplied or not is_missing(rows[feature_column(f.name)]).all()
    )
    parsed = parsed_features(given, rows)
    encoder.fill_from_tables(parsed, lambda _: len(rows))
    return parsed


def with_inputs(rows: pl.DataFrame, inputs: Arrays) -> pl.DataFrame:
    """Add the graph's inputs to a frame, one row of each to a row."""
    columns, inputs, index = {}, dict(inputs), 0
    while list_names(index)[0] in inputs:
        tokens, _, sizes = map(inputs.pop, list_names(index))
        columns[f"{_BAG}{index}"] = as_lists(pl.Series(tokens, dtype=pl.Int32), sizes.astype(np.int64))
        index += 1
    for name, values in inputs.items():
        columns[_INPUT + name] = pl.Series(values.astype(np.int32) if values.dtype == np.int64 else values)
    return rows.with_columns(**columns)


def inputs_of(rows: pl.DataFrame) -> Arrays:
    inputs: Arrays = {}
    for column in rows.iter_columns():
        if column.name.startswith(_INPUT):
            inputs[column.name.removeprefix(_INPUT)] = column.to_numpy()
        elif column.name.startswith(_BAG):
            tokens, sizes = column.explode(empty_as_null=False).to_numpy(), column.list.len().to_numpy()
            inputs |= list_inputs(int(column.name.removeprefix(_BAG)), tokens, sizes)
    return inputs
