"""The latest rows of an ad or query table, as a version stores them. Workers map the same files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from topslot.features.parsed import Parsed
from topslot.features.schema import TableSchema
from topslot.features.text import mixed
from topslot.features.vocabulary import Vocabulary, map_array
from topslot.types import Ints, Keys

ABSENT = 0
"""The row for a key that is not in the table. Every feature is missing there."""


class StoredTable:
    """Parsed features by key. They hold nothing that a model learned, so newer rows need no training."""

    def __init__(self, index: Vocabulary, columns: Mapping[str, Parsed], ends: Mapping[str, Ints]) -> None:
        """`ends` holds the running sum of each bag's sizes."""
        self._index, self.columns, self._ends = index, columns, ends

    @classmethod
    def build(cls, keys: Keys, columns: Mapping[str, Parsed]) -> Self:
        """Each column has the ABSENT row, then one row for each of the hashes in `keys`."""
        ends = {name: column.sizes.cumsum() for name, column in columns.items() if column.sizes is not None}
        return cls(Vocabulary.build(mixed(keys), np.arange(1, len(keys) + 1)), columns, ends)

    def rows_of(self, keys: Keys) -> Ints:
        return self._index.lookup(mixed(keys), ABSENT)

    def take(self, feature: str, rows: Ints) -> Parsed:
        return self.columns[feature].take(rows, self._ends.get(feature))

    def save(self, folder: Path, number: int) -> None:
        self._index.save(folder / f"table{number}-index.npy")
        for position, (name, column) in enumerate(self.columns.items()):
            for part, array in {"values": column.values, "sizes": column.sizes, "ends": self._ends.get(name)}.items():
                if array is not None:
                    np.save(folder / f"table{number}-{position}-{part}.npy", array, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, number: int, schema: TableSchema, bags: set[str]) -> Self:
        columns, ends = {}, {}
        for position, name in enumerate(schema.features):
            stem = folder / f"table{number}-{position}"
            sizes = map_array(Path(f"{stem}-sizes.npy")) if name in bags else None
            columns[name] = Parsed(map_array(Path(f"{stem}-values.npy")), sizes)
            if name in bags:
                ends[name] = map_array(Path(f"{stem}-ends.npy"))
        return cls(Vocabulary.load(folder / f"table{number}-index.npy"), columns, ends)
