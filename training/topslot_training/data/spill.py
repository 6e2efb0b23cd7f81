"""Rows parked on disk, so that memory does not grow with a log. The file vanishes with the process."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from topslot.types import Ints

_FAN_OUT = 64  # the most parts that a frame is cut into at once: smaller pieces are slow to write and read


class SpillFile:
    """Numbered parts, each of which can be appended to and read whole."""

    def __init__(self, frames: Iterable[pl.DataFrame] = ()) -> None:
        self._file = tempfile.TemporaryFile(prefix="topslot-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._empty = pl.DataFrame()
        self.sizes: defaultdict[int, int] = defaultdict(int)
        for part, frame in enumerate(frames):
            self.append(part, frame)

    @property
    def bytes(self) -> int:
        return self._file.tell()

    def append(self, part: int, frame: pl.DataFrame) -> None:
        self._empty = frame.clear()
        self.sizes[part] += len(frame)
        if len(frame):
            start = self._file.tell()
            try:
                frame.write_ipc(self._file)
            except (OSError, pl.exceptions.PolarsError) as error:
                raise OSError(
                    f"cannot park rows in {tempfile.gettempdir()} (set TMPDIR to move them): {error}"
                ) from error
            self._pieces[part].append((self._file.tell() - start, start))

    def scatter(self, frame: pl.DataFrame, parts: Ints) -> None:
        """Append each row to the part given for it."""
        if not len(frame):
            self._empty = frame
        counts = np.bincount(parts)
        if np.any(parts[1:] < parts[:-1]):
            frame = frame[parts.astype(np.uint16 if len(counts) < 2**16 else np.int64).argsort(kind="stable")]
        starts = counts.cumsum() - counts
        for part in np.flatnonzero(counts).tolist():
            self.append(part, frame.slice(starts[part], counts[part]))

    def pieces(self, part: int, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """A part as it was appended; an empty part gives one empty frame."""
        if not self._pieces[part]:
            yield self._empty.select(columns or pl.all())
        for size, start in self._pieces[part]:
            yield pl.read_ipc(os.pread(self._file.fileno(), size, start), columns=columns)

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
