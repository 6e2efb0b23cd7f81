"""Finding a log's files and reading each in batches. Text formats are read as text: nothing is inferred."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from topslot.errors import LogError
from topslot_training.data.reading import json_lines
from topslot_training.runtime.progress import say

Sources = str | Path | Sequence[str | Path]

BATCH_ROWS = 1 << 16
_ENDING = re.compile(r"\.(csv|tsv|txt|jsonl|ndjson|json|parquet|pq)(\.(gz|gzip|zst|zstd))?$", re.IGNORECASE)
_FORMATS = {"jsonl": "json", "ndjson": "json", "json": "json", "parquet": "parquet", "pq": "parquet"}
_QUOTED = r'"[^"]*"'

# Left alone, polars reads several hundred megabytes ahead. It takes these limits from the environment only.
os.environ.setdefault("POLARS_CSV_CHUNK_SIZE", str(1 << 20))
os.environ.setdefault("POLARS_NDJSON_CHUNK_SIZE", str(1 << 20))
os.environ.setdefault("POLARS_ROW_GROUP_PREFETCH_SIZE", "2")


def find_files(sources: Sources) -> list["LogFile"]:
    """Files, folders, globs and s3:// addresses. A file named twice is read once, and one of no bytes not at all."""
    found: dict[str, str] = {}
    for source in map(str, [sources] if isinstance(sources, str | Path) else sources):
        paths = _expand(source)
        if not paths:
            raise LogError(f"{source}: no CSV, TSV, JSON Lines or Parquet file is there")
        found |= {path if "://" in path else str(Path(path).resolve()): path for path in paths}
    filled = [path for path in found.values() if "://" in path or Path(path).stat().st_size]
    if not filled:
        raise LogError(f"{next(iter(found.values()), 'the list of logs')} is empty")
    return [LogFile(path) for path in filled]


def _expand(source: str) -> list[str]:
    if Path(source).is_file():
        return [source]
    if "://" in source:
        from polars.io._expand_paths import _expand_paths  # private, but polars has no public way to list a bucket

        pattern = source if _ENDING.search(source) or "*" in source else source.rstrip("/") + "/**/*"
        with _reading(source):
            paths = _expand_paths(pattern, hidden_file_prefix=[".", "_"]).collect()["path"].to_list()
    else:
        matches = [source] if Path(source).is_dir() else glob.glob(source, recursive=True)  # noqa: PTH207
        paths = [str(path) for match in map(Path, matches) for path in _files_under(match)]
    if others := [path for path in paths if not _ENDING.search(path)]:
        say(f"passing over {len(others)} files that are not logs by their ending, such as {others[0]}")
    return sorted(path for path in paths if _ENDING.search(path))


def _files_under(path: Path) -> list[Path]:
    """Names that start with . or _ are bookkeeping, as Spark's _SUCCESS and _temporary are."""
    if path.is_file():
        return [path]
    return [file for child in path.iterdir() if child.name[0] not in "._" for file in _files_under(child)]


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        if re.search("utf-?8", cause, re.IGNORECASE):
            cause = "it is not UTF-8 text; save it as UTF-8"
        raise LogError(f"{path} cannot be read: {cause}") from error


class LogFile:
    def __init__(self, path: str) -> None:
        self.path = path
        ending = _ENDING.search(path)
        self.format = _FORMATS.get(ending[1].lower(), "csv") if ending else "csv"

    @cached_property
    def _header(self) -> tuple[int, str]:
        """A CSV's header line, and how many blank lines come before it."""
        with _reading(self.path):
            lines = pl.scan_lines(self.path, glob=False).head(100).collect()["line"].str.strip_chars("\ufeff \r")
        found = next(((i, line) for i, line in enumerate(lines) if line), None)
        if found is None:
            raise LogError(f"{self.path} is empty")
        if "\0" in found[1] or "\r" in found[1]:
            raise LogError(f"{self.path} cannot be read: save it as UTF-8 text with LF or CRLF line endings")
        return found

    @property
    def separator(self) -> str | None:
        return max(",\t;", key=re.sub(_QUOTED, "", self._header[1]).count) if self.format == "csv" else None

    @cached_property
    def _own_scan(self) -> pl.LazyFrame:
        if self.separator:
            scan = pl.scan_csv(self.path, separator=self.separator, infer_schema=False, glob=False)
            return scan.rename({name: name.strip() or name for name in scan.collect_schema()})
        if self.format == "json":
            # Floats are read as text, which keeps every digit of an id in a column that mixes 7 with 7.0.
            schema = {name: pl.String() if dtype.is_float() else dtype for name, dtype in self.json_schema.items()}
            return json_lines.scan(self.path, schema)
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False)

    @cached_property
    def own_columns(self) -> list[str]:
        with _reading(self.path):
            return self._own_scan.collect_schema().names()

    @cached_property
    def _scan(self) -> pl.LazyFrame:
        """With a column for each folder of the form date=2026-03-01 that the file lies in."""
        folders = dict(part.split("=", 1) for part in self.path.split("/")[:-1] if "=" in part)
        added = {name: pl.lit(unquote(value)) for name, value in folders.items() if name not in self.own_columns}
        with _reading(self.path):
            return self._own_scan.with_columns(**added)

    @cached_property
    def json_schema(self) -> pl.Schema:
        with _reading(self.path):
            return json_lines.infer_schema(self.path)

    @cached_property
    def schema(self) -> pl.Schema:
        with _reading(self.path):
            return self._scan.collect_schema()

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @cached_property
    def first_line(self) -> bytes:
        return b"" if self.format == "parquet" else next(self.lines(), b"")

    def lines(self) -> Iterator[bytes]:
        """A plain local file may be one that a service is still writing, and so may end inside a character."""
        if self.path.endswith(".jsonl") and Path(self.path).exists():
            with Path(self.path).open("rb") as file:
                yield from file
            return
        with _reading(self.path):
            for batch in pl.scan_lines(self.path, glob=False).collect_batches(chunk_size=1024):
                yield from batch["line"].cast(pl.Binary)

    @cached_property
    def blank_rows(self) -> pl.Series:
        """Which of a CSV's rows, counted from 0, are blank lines. Once parsed, they look like `,,,`."""
        quotes = pl.col("line").str.count_matches('"', literal=True)
        with _reading(self.path):
            lines = pl.scan_lines(self.path, glob=False).slice(self._header[0] + 1)
            rows = lines.filter((quotes.cum_sum() - quotes) % 2 == 0).with_row_index()
            return rows.filter(pl.col("line").str.strip_chars() == "").collect()["index"].cast(pl.Int64)

    def require(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.columns:
                raise LogError(f"{self.path} has no column `{name}`; its header has {self.columns[:40]}")
            if f"{name}_duplicated_0" in self.columns:
                raise LogError(f"{self.path} has two columns named `{name}`")

    def batches(self, names: Sequence[str] | None = None, checked: bool = True) -> Iterator[pl.DataFrame]:
        """At least one batch, of these columns or more. A blank line is a row of nulls.

        To check that every line of a CSV has the header's fields, all of its columns must be read.
        """
        self.require(names or ())
        unchecked, empty = checked and self.format == "csv", True
        scan = self._scan if names is None or unchecked else self._scan.select(names)
        try:
            with _reading(self.path):
                for batch in scan.collect_batches(chunk_size=BATCH_ROWS):
                    if unchecked and batch[self.own_columns[-1]].has_nulls():  # polars pads a short line with nulls
                        unchecked = False
                        self._refuse_ragged_lines()
                    empty = False
                    yield batch
        except LogError:
            if unchecked:
                self._refuse_ragged_lines()
            raise
        if empty:
            yield scan.clear().collect()

    def _refuse_ragged_lines(self) -> None:
        assert self.separator
        separator, line = self.separator, pl.col("line")
        fields = pl.lit(self._header[1]).str.replace_all(_QUOTED, "").str.count_matches(separator) + 1
        unclosed = line.str.count_matches('"', literal=True) % 2
        whole = (unclosed == 0) & (unclosed.cum_sum() % 2 == 0) & (line.str.strip_chars() != "")
        found = line.str.replace_all(_QUOTED, "").str.count_matches(separator) + 1
        with _reading(self.path):
            lines = pl.scan_lines(self.path, glob=False, row_index_name="number", row_index_offset=1)
            ragged = lines.filter(whole & (found != fields)).select("number", found=found, fields=fields)
            wrong = ragged.head(1).collect().rows()
        for number, count, expected in wrong:
            raise LogError(f"{self.path}, line {number}: {count} fields where the header has {expected}")

    def place(self, row: int) -> str:
        """Where a row, counted from 0, is: its line in a text file."""
        if self.format == "parquet":
            return f"{self.path}, row {row + 1}"
        if self.format == "json":
            line = json_lines.records(self.path).slice(row, 1).collect()["number"][0]
        else:
            breaks = self._scan.head(row).select(pl.sum_horizontal(pl.all().str.count_matches("\n").sum()))
            line = self._header[0] + row + 2 + breaks.collect().item()
        return f"{self.path}, line {line}"
