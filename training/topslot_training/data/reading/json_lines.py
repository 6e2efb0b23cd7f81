"""JSON Lines, parsed a batch at a time. polars' own scanner would hold the whole file in memory."""

from functools import partial

import msgspec
import polars as pl

from topslot.errors import LogError


def records(path: str) -> pl.LazyFrame:
    """Each `line` that is not blank, and its `number`."""
    lines = pl.scan_lines(path, glob=False, row_index_name="number", row_index_offset=1)
    return lines.with_columns(pl.col("line").str.strip_chars("\ufeff \t\r")).filter(pl.col("line") != "")


def scan(path: str, schema: dict[str, pl.DataType]) -> pl.LazyFrame:
    return records(path).map_batches(partial(_parse, schema=schema), schema=schema, streamable=True)


def infer_schema(path: str) -> pl.Schema:
    """From every line, since a key may first appear in the last."""
    found = pl.DataFrame()
    for lines in records(path).collect_batches(chunk_size=1 << 14):
        try:
            found = pl.concat([found, _parse(lines).clear()], how="diagonal_relaxed")
        except pl.exceptions.PolarsError as error:
            raise LogError(f"{path}, {_fault(lines)}") from error
    if not found.width:
        raise LogError(f"{path} is empty")
    return found.schema


def _parse(lines: pl.DataFrame, schema: dict[str, pl.DataType] | None = None) -> pl.DataFrame:
    if lines.is_empty():
        return pl.DataFrame(schema=schema)
    return pl.read_ndjson(lines["line"].str.join("\n").item().encode(), schema=schema, infer_schema_length=None)


def _fault(lines: pl.DataFrame) -> str:
    for number, line in lines.iter_rows():
        try:
            msgspec.json.decode(line, type=dict)
        except msgspec.DecodeError as error:
            return f"line {number}: each line should be one JSON object, but {error}"
    return f"up to line {lines['number'][-1]}: a key's values are of kinds that do not mix, such as lists and numbers"
