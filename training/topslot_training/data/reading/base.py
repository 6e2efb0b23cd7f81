"""What every source of rows has in common, be it a file, a frame or a join."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from topslot.errors import LogError
from topslot_training.config import Reading

BATCH_ROWS = 1 << 16  # larger batches spread Python's overhead over more rows, and take more memory

type Batch = tuple[pl.DataFrame, pl.Series]
"""Rows, and for each a number that `LogFile.place` turns into its line or row."""


class LogFile(ABC):
    """Rows that can be read in batches, any number of times, and always in the same order."""

    untyped = False
    """Every cell is text as some tool spelled it, as in a CSV."""
    numbers_as_text = False
    """A column of text may be one of numbers."""

    def __init__(self, path: str, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @property
    @abstractmethod
    def schema(self) -> pl.Schema:
        """The columns of a batch, and their types."""

    @abstractmethod
    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        """These columns, in this order, in batches of any size. `numbered_batches` is the way to call it."""

    @property
    def stored_schema(self) -> pl.Schema:
        """The types that the file itself gives its columns, where a batch holds some of them as text."""
        return self.schema

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @property
    def paths(self) -> list[str]:
        """The files behind this one: several, if they are small."""
        return [self.path]

    @property
    def decimal_comma(self) -> bool:
        """Whether numbers that are written as text have a comma for their decimal mark."""
        return False

    def place(self, number: int) -> str:
        return f"{self.path}, row {number}"

    def require(self, names: Sequence[str]) -> None:
        columns = self.schema
        for name in names:
            if name not in columns:
                raise LogError(f"{self.path} has no column `{name}`; {self.describe_header()}")
            if f"{name}_duplicated_0" in columns:
                raise LogError(f"{self.path} has two columns named `{name}`")

    def describe_header(self) -> str:
        return f"its header has {self.columns[:40]}"

    @property
    def lacks_header(self) -> bool:
        """Whether the columns' names look like a row of values."""
        return False


def numbered(frames: Iterator[pl.DataFrame]) -> Iterator[Batch]:
    """With the rows counted from 1."""
    start = 1
    for frame in frames:
        yield frame, pl.int_range(start, start := start + len(frame), eager=True)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """A library's complaint becomes one line that names the file."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise LogError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
