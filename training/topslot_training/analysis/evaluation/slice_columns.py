"""Reads the columns that `--by` names, from the log or from one of its tables."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from topslot.errors import ConfigError, LogError
from topslot.scorer import Scorer
from topslot_training.config import Config, Table
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile, find_files
from topslot_training.data.rows import Carried

type Read = Callable[[BatchReader, str], pl.Series]

_NAMED_AS_ID = re.compile(r"(^|[_ ])(id|ID)$|[a-z]Id$")


@dataclass(frozen=True)
class SliceColumn:
    """A column to slice by, and how its values get beside the rows."""

    name: str
    carried: Carried
    is_time: bool


def slice_column(name: str, file: LogFile, scorer: Scorer, config: Config) -> SliceColumn:
    """It is read as the version reads it, or else by what its first cells look like. It may be a table's."""
    table = None if name in file.columns else _table_with(name, scorer, config)
    files = find_files(table.path, config.reading) if table else [file]
    cells = _first_cells(files[0], name)
    kind: str | None = next((f.kind for f in scorer.manifest.encoder.features if f.name == name), None)
    is_time = name == config.columns.time or cells.dtype == pl.Datetime
    read: Read = BatchReader.text
    if kind == "vector" or (cells.dtype in (pl.List, pl.Array) and cells.explode().dtype.is_float()):
        raise ConfigError(f"`{name}` holds vectors, which do not make slices")
    if kind == "list" or cells.dtype in (pl.List, pl.Array):
        read = BatchReader.lists
    elif is_time:
        read = partial(BatchReader.time, optional=True)
    elif kind == "numeric" or (kind is None and not _NAMED_AS_ID.search(name) and holds_numbers(files[0], name)):
        read = BatchReader.number
    if table:
        return SliceColumn(name, Carried(table.key, f"by:{name}", _looked_up(name, read, table, files)), is_time)
    return SliceColumn(name, Carried(name, f"by:{name}", read), is_time)


def _table_with(name: str, scorer: Scorer, config: Config) -> Table | None:
    """A version keeps only hashes of its tables' categories, so their names must come from the table's own files."""
    supplier = next((table.name for table in scorer.manifest.encoder.tables if name in table.features), None)
    for title, table in config.tables.items():
        try:
            if name in find_files(table.path, config.reading)[0].columns:
                return table
        except LogError as error:
            if title == supplier:
                raise LogError(
                    f"slices of `{name}` need table `{title}`, whose place --config gives: {error}"
                ) from error
    return None


def _looked_up(name: str, read: Read, table: Table, files: list[LogFile]) -> Read:
    """Reads a log's keys as the latest value that the table has for each."""
    parts = []
    for file in files:
        for batch, numbers in numbered_batches(file, [table.key, name, *filter(None, [table.time])]):
            reader = BatchReader(file, batch, Findings())
            rows = pl.DataFrame({"key": reader.text(table.key), "value": read(reader, name)})
            rows = rows.with_columns(time=reader.time(table.time) if table.time else 0)
            parts.append(reader.settle(rows, numbers, file.reading.skip_bad_rows))
    latest = pl.concat(parts).sort("time").unique("key", keep="last")

    def look_up(reader: BatchReader, key: str) -> pl.Series:
        return reader.text(key).to_frame("key").join(latest, on="key", how="left", maintain_order="left")["value"]

    return look_up


def _first_cells(file: LogFile, name: str) -> pl.Series:
    return next((batch[name] for batch, _ in numbered_batches(file, [name])), pl.Series(name, []))


def holds_numbers(file: LogFile, name: str) -> bool:
    """By the column's type, or in a text file by its first cells."""
    cells = _first_cells(file, name)
    if not file.numbers_as_text:
        return cells.dtype.is_numeric()
    digits = values.texts(cells).str.contains(r"^\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*$")
    return bool(digits.any() and (digits | values.is_blank(cells)).all())
