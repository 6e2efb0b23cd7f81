"""Rows whose columns have types of their own: Parquet files, and the frames of a notebook."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.features.frames import values_of
from topslot_training.config import Reading
from topslot_training.data.reading import base, values
from topslot_training.data.reading.base import Batch, LogFile, naming, numbered

SMALL_BYTES = 1 << 20  # below this, a file's rows cost less than setting up a stream for it

# Left alone, polars reads several hundred megabytes ahead. It takes this limit from the environment only.
os.environ.setdefault("POLARS_ROW_GROUP_PREFETCH_SIZE", "2")


def is_small(path: str) -> bool:
    return "://" not in path and Path(path).stat().st_size < SMALL_BYTES


class FrameFile(LogFile):
    """A Parquet file or a frame in memory, whose columns have types."""

    def __init__(self, path: str, reading: Reading, frame: pl.LazyFrame, streamed: bool) -> None:
        super().__init__(path, reading)
        self._frame, self._streamed = frame, streamed

    @cached_property
    def schema(self) -> pl.Schema:
        with naming(self.path):
            return self._frame.collect_schema()

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        chosen = self._frame.select(pl.nth([self.columns.index(name) for name in names] or 0))  # a name may be `*`
        with naming(self.path):
            frames = chosen.collect_batches(chunk_size=base.BATCH_ROWS) if self._streamed else [chosen.collect()]
            yield from numbered(iter(frames))


def open_parquet(path: str, reading: Reading) -> FrameFile:
    return FrameFile(path, reading, pl.scan_parquet(path, glob=False, hive_partitioning=False), not is_small(path))


def open_frame(source: Any, reading: Reading) -> FrameFile:
    """A polars or pandas frame, or anything that speaks Arrow. A lazy frame is run once, as its order may vary."""
    with naming("the frame"):
        if isinstance(source, pl.LazyFrame):
            source = source.collect()
        frame = _from_pandas(source) if hasattr(source, "iloc") else pl.DataFrame(source)
    return FrameFile("the frame", reading, frame.lazy(), streamed=False)


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since `pl.from_pandas` needs pyarrow, which pandas does not bring. A named index is kept."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    if frame.columns.has_duplicates:
        raise LogError(f"the frame has two columns named `{frame.columns[frame.columns.duplicated()][0]}`")
    return pl.DataFrame({str(name): _from_pandas_column(column) for name, column in frame.items()})


def _from_pandas_column(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    plain = values_of(column)
    kinds = set(map(type, plain)) - {type(None)}
    try:
        return pl.Series(plain) if len(kinds) < 2 else values.as_cells(plain)
    except TypeError, OverflowError:
        return values.as_cells(plain)
