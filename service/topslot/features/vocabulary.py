"""Fingerprints to table rows, through a cuckoo hash table in one flat array.

A look-up reads two slots however many ids there are, and workers map the same file. A slot holds
a row and the top 36 bits of its key, so an unseen id is taken for a known one once in 2^35 times.
"""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from topslot.features.array_files import map_array
from topslot.types import Ints, Keys

MOST_ROWS = 2**28 - 1

_ROW_LIMIT = np.array(MOST_ROWS, np.uint64)
_CHECK_BITS = ~_ROW_LIMIT
_EMPTY = 2**64 - 1
_SLOTS_PER_KEY = 2.3
_MOVES = 500
_KEYS_IN_CACHE = 1 << 15


class Vocabulary:
    """A fixed map from 64-bit keys to rows."""

    def __init__(self, table: Keys) -> None:
        self._table = table
        self._moduli = np.array([[len(table)], [len(table) - 1]], np.uint64)

    @classmethod
    def build(cls, keys: Keys, rows: Ints) -> Self:
        """Every key takes one of its two slots; whatever it pushes out moves to its other slot."""
        size = int(len(keys) * _SLOTS_PER_KEY)
        while True:
            size += size // 50 + 16
            vocabulary = cls(np.full(size, _EMPTY, np.uint64))
            first, second = vocabulary._slots(keys).astype(np.int32)
            owners = np.full(size, -1, np.int32)
            homeless, slots = np.arange(len(keys), dtype=np.int32), first.copy()
            for _ in range(_MOVES):
                wanted = slots[homeless]
                evicted = owners[wanted]
                owners[wanted] = homeless
                settled = owners[wanted] == homeless
                homeless = np.concatenate([homeless[~settled], evicted[settled & (evicted >= 0)]])
                if not len(homeless):
                    vocabulary._table[slots] = keys & _CHECK_BITS | rows.astype(np.uint64)
                    return vocabulary
                slots[homeless] = first[homeless] + second[homeless] - slots[homeless]

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(map_array(path))

    def save(self, path: Path) -> None:
        np.save(path, self._table, allow_pickle=False)

    def lookup(self, keys: Keys, fallback: Ints | int) -> NDArray[np.int64]:
        if len(keys) > _KEYS_IN_CACHE:
            pieces = -(-len(keys) // _KEYS_IN_CACHE)
            split = (np.array_split(values, pieces) for values in (keys, np.broadcast_to(fallback, len(keys))))
            return np.concatenate(list(map(self.lookup, *split, strict=True)))
        found = self._table.take(self._slots(keys))
        found ^= keys & _CHECK_BITS  # leaves just the row where the key matches, and a huge number elsewhere
        rows = np.minimum(found[0], found[1])
        return np.where(rows < _ROW_LIMIT, rows.view(np.int64), fallback)

    def _slots(self, keys: Keys) -> NDArray[np.int64]:
        multiples = keys // self._moduli  # NumPy divides by one number several times as fast as it takes remainders
        multiples *= self._moduli
        slots: Keys = np.subtract(keys, multiples, multiples)
        return slots.view(np.int64)
