"""Rows parked on disk, so that memory does not grow with a log. The file vanishes with the process."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from topslot.types import Ints

_FAN_OUT = 64  # the most parts that a frame is cut into at once: smaller pieces are slow to write and read
_PLAIN_TYPES = {pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt32, pl.UInt64, pl.Float32, pl.Float64}


class _Layout(NamedTuple):
    """A frame in the file is its `plain` columns one after another, and then all `others` as Arrow IPC."""

    columns: tuple[str, ...]
    plain: tuple[tuple[str, np.dtype[Any]], ...]
    """Each one's name, and the type of one of its rows."""
    others: tuple[str, ...]


class _Piece(NamedTuple):
    layout: _Layout
    rows: int
    start: int
    stop: int


def _plain(column: pl.Series) -> NDArray[Any] | None:
    """Its values, if their bytes say all. Those are several times quicker to read than IPC, and can be read alone."""
    is_array = isinstance(column.dtype, pl.Array)
    cells = column.reshape((-1,)) if is_array else column
    if cells.dtype not in _PLAIN_TYPES or column.has_nulls() or cells.has_nulls() or cells.is_empty():
        return None
    return np.ascontiguousarray(column.to_numpy())


class SpillFile:
    """Numbered parts, each of which can be appended to and read whole."""

    def __init__(self, frames: Iterable[pl.DataFrame] = ()) -> None:
        self._file = tempfile.TemporaryFile(prefix="topslot-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: defaultdict[int, list[_Piece]] = defaultdict(list)
        self._empty = pl.DataFrame()
        self._layouts: dict[_Layout, _Layout] = {}  # pieces share them, since there may be millions
        self.sizes: defaultdict[int, int] = defaultdict(int)
        for part, frame in enumerate(frames):
            self.append(part, frame)

    @property
    def bytes(self) -> int:
        return self._file.tell()

    def append(self, part: int, frame: pl.DataFrame) -> None:
        self._empty = frame.clear()
        self.sizes[part] += len(frame)
        if not len(frame):
            return
        start, plain, others = self.bytes, [], []
        for column in frame:
            if (values := _plain(column)) is None:
                others.append(column)
            else:
                self._write(values.data)
                plain.append((column.name, np.dtype((values.dtype, values.shape[1:]))))
        if others:
            self._write(pl.DataFrame(others).write_ipc(None).getbuffer())
        layout = _Layout(tuple(frame.columns), tuple(plain), tuple(column.name for column in others))
        self._pieces[part].append(_Piece(self._layouts.setdefault(layout, layout), len(frame), start, self.bytes))

    def _write(self, data: memoryview) -> None:
        left = data.cast("B")
        try:
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OSError(f"cannot park rows in {folder} (set TMPDIR to move them): {error}") from error

    def scatter(self, frame: pl.DataFrame, parts: Ints) -> None:
        """Append each row to the part given for it."""
        if not len(frame):
            self._empty = frame
        counts = np.bincount(parts)
        if np.any(parts[1:] < parts[:-1]):
            frame = frame[parts.astype(np.uint16 if len(counts) < 2**16 else np.int64).argsort(kind="stable")]
        starts = counts.cumsum() - counts
        for part in np.flatnonzero(counts).tolist():
            self.append(part, frame.slice(int(starts[part]), int(counts[part])))

    def pieces(self, part: int, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """A part as it was appended; an empty part gives one empty frame."""
        if not self._pieces[part]:
            yield self._empty.select(columns or pl.all())
        for piece in self._pieces[part]:
            yield self._read(piece, columns or list(piece.layout.columns))

    def _read(self, piece: _Piece, columns: list[str]) -> pl.DataFrame:
        start, found = piece.start, {}
        for name, kind in piece.layout.plain:
            size = piece.rows * kind.itemsize
            if name in columns:
                found[name] = pl.Series(name, np.frombuffer(os.pread(self._file.fileno(), size, start), kind))
            start += size
        if others := [index for index, name in enumerate(piece.layout.others) if name in columns]:
            found |= pl.read_ipc(os.pread(self._file.fileno(), piece.stop - start, start), columns=others).to_dict()
        return pl.DataFrame([found[name] for name in columns])

    def read(self, part: int, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.concat(self.pieces(part, columns), rechunk=True)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self.read, sorted(self.sizes))


class Regrouper:
    """An external partition. With many parts it takes two rounds, which keeps the pieces large."""

    def __init__(self, parts: int) -> None:
        self._width, self._spill = -(-parts // _FAN_OUT), SpillFile()

    def add(self, frame: pl.DataFrame, parts: Ints) -> None:
        """`parts` names each row's part."""
        self._spill.scatter(frame.with_columns(spill_part=parts) if self._width > 1 else frame, parts // self._width)

    def finish(self) -> SpillFile:
        if self._width == 1:
            return self._spill
        spill = SpillFile()
        for group in range(_FAN_OUT) if self._spill.sizes else ():
            for frame in gather_rows(self._spill.pieces(group), 1 << 17):
                spill.scatter(frame.drop("spill_part"), frame["spill_part"].to_numpy())
        return spill


def regroup(frames: Iterable[pl.DataFrame], part_of: Callable[[pl.DataFrame], Ints], parts: int) -> SpillFile:
    regrouper = Regrouper(parts)
    for frame in frames:
        regrouper.add(frame, part_of(frame))
    return regrouper.finish()


def gather_rows(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Consecutive frames joined until each has at least this many rows; the last may have fewer."""
    waiting: list[pl.DataFrame] = []
    size = 0
    for frame in frames:
        waiting.append(frame)
        if (size := size + len(frame)) >= rows:
            yield pl.concat(waiting, rechunk=True)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)
