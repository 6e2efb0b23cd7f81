"""Files seen differently: with the columns that their folders give, or many small ones as one."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from urllib.parse import unquote

import polars as pl

from topslot.features.text import as_in_csv
from topslot_training.data.reading import base
from topslot_training.data.reading.base import Batch, LogFile
from topslot_training.data.reading.frames import is_small

_MOST_BUNDLED = 128  # more would save little, and leave ranks too few files to share out
_NUMBERS_A_FILE = 1 << 40
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class View(LogFile):
    """Another file's rows, with columns added or replaced. Places and spellings stay those of that file."""

    def __init__(self, file: LogFile, added: dict[str, pl.DataType]) -> None:
        super().__init__(file.path, file.reading)
        self.file, self.added = file, added
        self.untyped, self.numbers_as_text = file.untyped, file.numbers_as_text

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({**self.file.schema, **self.added})

    @property
    def stored_schema(self) -> pl.Schema:
        return pl.Schema({**self.file.stored_schema, **self.added})

    @property
    def paths(self) -> list[str]:
        return self.file.paths

    @property
    def decimal_comma(self) -> bool:
        return self.file.decimal_comma

    @property
    def lacks_header(self) -> bool:
        return self.file.lacks_header

    def describe_header(self) -> str:
        return self.file.describe_header()

    def place(self, number: int) -> str:
        return self.file.place(number)

    def own_batches(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        """The other file's share of these columns, or any one column if it has no share."""
        return self.file.read([name for name in names if name not in self.added] or self.file.columns[:1], keep_empty)


class Partition(View):
    """A file below folders such as date=2026-03-01, each of which adds a column."""

    def __init__(self, file: LogFile, folders: dict[str, str]) -> None:
        super().__init__(file, dict.fromkeys(folders, pl.String()))
        texts = {name: None if text == _HIVE_NULL else as_in_csv(text) for name, text in folders.items()}
        self._cells = {name: pl.Series([text], dtype=pl.String) for name, text in texts.items()}

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        for rows, numbers in self.own_batches(names, keep_empty):
            added = {name: cell.new_from_index(0, len(rows)) for name, cell in self._cells.items()}
            yield pl.DataFrame({name: added[name] if name in added else rows[name] for name in names}), numbers


def with_folders(file: LogFile) -> LogFile:
    pairs = (map(unquote, part.split("=", 1)) for part in file.path.split("/")[:-1] if "=" in part)
    folders = {name: text for name, text in pairs if name not in file.schema}
    return Partition(file, folders) if folders else file


class Bundle(View):
    """Small files with the same columns, read in shared batches: a batch costs the same for four rows as for 400."""

    def __init__(self, files: list[LogFile]) -> None:
        super().__init__(files[0], {})
        self._files = files
        self._starts = range(0, len(files) * _NUMBERS_A_FILE, _NUMBERS_A_FILE)

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self._files]

    @cached_property
    def decimal_comma(self) -> bool:
        return any(file.decimal_comma for file in self._files)

    def place(self, number: int) -> str:
        return self._files[bisect_right(self._starts, number) - 1].place(number % _NUMBERS_A_FILE)

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        waiting: list[Batch] = []
        size = 0
        for start, file in zip(self._starts, self._files, strict=True):
            for rows, numbers in file.read(names, keep_empty):
                waiting.append((rows, numbers + start))
                size += len(rows)
            if waiting and (size >= base.BATCH_ROWS // 2 or file is self._files[-1]):
                frames, counted = zip(*waiting, strict=True)
                yield pl.concat(frames, rechunk=True), pl.concat(counted, rechunk=True)
                waiting, size = [], 0


def bundled(files: Sequence[LogFile]) -> list[LogFile]:
    """The same rows in the same order, with each run of small files of one kind as one."""

    def kind(file: LogFile) -> object:
        return (file.untyped, file.numbers_as_text, dict(file.stored_schema)) if is_small(file.path) else file

    runs = [list(run) for _, run in groupby(files, kind)]
    parts = (run[start : start + _MOST_BUNDLED] for run in runs for start in range(0, len(run), _MOST_BUNDLED))
    return [Bundle(part) if len(part) > 1 else part[0] for part in parts]
