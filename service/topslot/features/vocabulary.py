"""Fingerprints to table rows, through a cuckoo hash table in one flat array.

A look-up reads at most two slots however many ids there are, and workers map the same file.
"""

from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from topslot.types import Ints, Keys

_HALF = np.array(32, np.uint64)
_SLOTS_PER_KEY = 2.3
_MOVES = 500


class Vocabulary:
    """`table[0]` holds each slot's key and `table[1]` its row."""

    def __init__(self, table: NDArray[np.int64]) -> None:
        self._table = table
        self._keys, self._rows = table[0].view(np.uint64), table[1]
        self._size = np.array(table.shape[1], np.uint64)

    @classmethod
    def build(cls, keys: Keys, rows: Ints) -> Self:
        """Every key takes one of its two slots; whatever it pushes out moves to its other slot."""
        size = int(len(keys) * _SLOTS_PER_KEY) + 16
        while True:
            size = (size + size // 50) | 1
            vocabulary = cls(np.zeros((2, size), np.int64))
            first, second = vocabulary._slots(keys)
            owners = np.full(size, -1)
            homeless, slots = np.arange(len(keys)), first.copy()
            for _ in range(_MOVES):
                wanted = slots[homeless]
                evicted = owners[wanted]
                owners[wanted] = homeless
                settled = owners[wanted] == homeless
                homeless = np.concatenate([homeless[~settled], evicted[settled & (evicted >= 0)]])
                if not len(homeless):
                    vocabulary._keys[slots], vocabulary._rows[slots] = keys, rows
                    return vocabulary
                slots[homeless] = first[homeless] + second[homeless] - slots[homeless]
            size += 2

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(np.asarray(np.load(path, mmap_mode="r", allow_pickle=False)))

    def save(self, path: Path) -> None:
        np.save(path, self._table, allow_pickle=False)

    def entries(self) -> tuple[Keys, Ints]:
        taken = self._keys != 0
        return self._keys[taken], self._rows[taken]

    def lookup(self, keys: Keys, fallback: Ints | int) -> NDArray[np.int64]:
        first, second = self._slots(keys)
        slots = np.where(self._keys.take(first) == keys, first, second)
        return np.where(self._keys.take(slots) == keys, self._rows.take(slots), fallback)

    def _slots(self, keys: Keys) -> tuple[NDArray[Any], NDArray[Any]]:
        return (keys % self._size).view(np.int64), ((keys >> _HALF) % self._size).view(np.int64)
