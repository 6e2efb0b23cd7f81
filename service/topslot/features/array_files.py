"""Arrays in NumPy's file format that need not fit in memory."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_2_0
from numpy.typing import NDArray

_LONGEST_HEADER = 1 << 20  # it names each field of a record, and NumPy's default would refuse a table of 200 columns


def map_array(path: Path) -> NDArray[Any]:
    """Mapped, so that workers share one copy."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=_LONGEST_HEADER))


class GrowingArray:
    """A file with a flat array that is written in pieces of one type. NumPy pads a header so that it can be renewed."""

    def __init__(self, path: Path) -> None:
        self._file, self._length = path.open("wb"), 0

    def append(self, piece: NDArray[Any]) -> int:
        """Returns the index at which the piece starts."""
        end, start = self._file.tell(), self._length
        self._length += len(piece)
        self._file.seek(0)
        write_array_header_2_0(self._file, header_data_from_array_1_0(piece) | {"shape": (self._length,)})
        self._file.seek(max(end, self._file.tell()))
        self._file.write(piece.view(np.uint8).data)
        return start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
