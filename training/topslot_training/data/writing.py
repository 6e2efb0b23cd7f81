"""Frames written to one CSV or Parquet file, a batch at a time."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from topslot.errors import ConfigError
from topslot_training.data.reading import values
from topslot_training.runtime.progress import say

_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠]\s*\S)"  # noqa: RUF001
_NUMBER = r"(?i)^\s*[-+](?:[\d.,]+(?:e[-+]?\d+)?%?|inf(?:inity)?)\s*$"
_ROW_GROUP = 1 << 15  # rows wait in memory until there are this many; larger groups compress a little better


def check_output(path: Path, inputs: list[str]) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"{path} should end in .csv or .parquet")
    if path.resolve() in {Path(name).resolve() for name in inputs}:
        raise ConfigError(f"{path} is one of the files to read: choose another name")


def write_frames(frames: Iterator[pl.DataFrame], path: Path) -> None:
    """By the path's ending. A failure leaves no file, and an older file of that name as it was."""
    pending, plain = path.with_name(f".{os.getpid()}-{path.name}"), _PlainText()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _sink(map(plain.of, frames) if path.suffix.lower() == ".csv" else frames, pending, path)
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)
    if plain.count:
        say(f"{plain.count:,} cells would run as formulas in a spreadsheet, and now start with '. Parquet stays exact")


class _PlainText:
    """A CSV is opened in spreadsheets, and a query is a stranger's text."""

    def __init__(self) -> None:
        self.count, self._names = 0, list[str]()

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        self._names = self._names or self._defused(pl.Series(frame.columns)).to_list()
        columns = (self._defused(values.as_json(column)) for column in frame)
        return pl.DataFrame(dict(zip(self._names, columns, strict=True)))

    def _defused(self, column: pl.Series) -> pl.Series:
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return column
        text = column.cast(pl.String)
        runs = text.str.contains(_FORMULA).fill_null(False)
        if not runs.any() or not (runs := runs & ~text.str.contains(_NUMBER).fill_null(False)).any():
            return text
        self.count += int(runs.sum())
        return ("'" + text).zip_with(runs, text)


def _sink(frames: Iterator[pl.DataFrame], pending: Path, path: Path) -> None:
    """Polars writes on its own threads and would wrap an error from `frames`, so that is kept aside."""
    first, failures = next(frames), []
    safe = [f"c{index}" for index in range(first.width)]  # to a lazy frame, a name such as `^a$` is a pattern

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first], frames):
                yield pl.DataFrame(dict(zip(safe, frame, strict=True)))
        except Exception as error:
            failures.append(error)

    scan = register_io_source(source, schema=dict(zip(safe, first.dtypes, strict=True)))
    scan = scan.rename(dict(zip(safe, first.columns, strict=True)))
    try:
        if path.suffix.lower() == ".csv":
            scan.sink_csv(pending)
        else:
            scan.sink_parquet(pending, compression="lz4", row_group_size=_ROW_GROUP)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise OSError(f"cannot write {path}: {str(error).splitlines()[0].rpartition(': ')[2]}") from error
    if failures:
        raise failures[0]
