"""The latest rows of an ad or query table, as a version stores them. Workers map the same files.

A key's values lie side by side in one record, so that a table of millions costs a look-up few cache misses. Beside
each parsed value lies what the encoder makes of it, which a request then need not work out again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from topslot.features.array_files import GrowingArray, map_array
from topslot.features.parsed import Parsed, token_places
from topslot.features.text import mixed
from topslot.features.vocabulary import Vocabulary
from topslot.types import Arrays, Ints, Keys

ABSENT = 0
"""The row for a key that is not in the table. Every feature is missing there."""
ADVERTISER = "advertiser"
"""The auction reads this column, so a table keeps it even where it is no feature."""

type Precompute = Callable[[str, NDArray[Any]], NDArray[Any] | None]
"""From a feature's name and parsed values to what the encoder makes of each, or None if that is not worth storing."""

_ROWS_A_PIECE = 1 << 16  # of a stored table that is gone through. More take more memory, and save no time.


class TableRows(NamedTuple):
    """Some rows of a table: the hashes of their keys, and each column's values."""

    keys: Keys
    columns: dict[str, Parsed]


class StoredTable:
    """`records` has a row for each key. A bag's tokens lie in an array of their own, and the record says where."""

    def __init__(
        self, names: list[str], index: Vocabulary, records: NDArray[Any], tokens: Mapping[int, NDArray[Any]]
    ) -> None:
        """Columns are numbered as in `names`, since a feature's name may not suit a file or a field."""
        self.names, self._index, self._records, self._tokens = names, index, records, tokens

    @property
    def keys(self) -> Keys:
        """Without the ABSENT row's."""
        keys: Keys = self._records["key"][1:]
        return keys

    def rows_of(self, keys: Keys) -> Ints:
        return self._index.lookup(mixed(keys), ABSENT)

    def take(self, rows: Ints) -> Iterator[tuple[str, Parsed, NDArray[Any] | None]]:
        """For each column: its name, its values in these rows, and what the encoder made of them, if that is stored."""
        records = self._records.take(rows)
        for number, name in enumerate(self.names):
            holder, sizes = records, None
            if number in self._tokens:
                sizes = records[f"size{number}"].copy()
                holder = self._tokens[number].take(token_places(records[f"end{number}"], sizes))
            encoded = holder[field] if (field := f"encoded{number}") in (holder.dtype.names or ()) else None
            yield name, Parsed(holder[f"parsed{number}"], sizes), encoded

    def without(self, keys: Keys) -> Iterator[TableRows]:
        """The ABSENT row and all others but those of these keys, in pieces."""
        kept = np.ones(len(self._records), bool)
        kept[self.rows_of(keys)] = False
        kept[ABSENT] = True
        for start in range(0, len(kept), _ROWS_A_PIECE):
            if len(rows := start + np.flatnonzero(kept[start : start + _ROWS_A_PIECE])):
                yield TableRows(self._records["key"][rows], {name: column for name, column, _ in self.take(rows)})

    @classmethod
    def load(cls, folder: Path, table: int, names: list[str]) -> Self:
        records = map_array(_path(folder, table, "records"))
        bags = [number for number in range(len(names)) if f"size{number}" in (records.dtype.names or ())]
        tokens = {number: map_array(_path(folder, table, f"tokens{number}")) for number in bags}
        return cls(names, Vocabulary.load(_path(folder, table, "index")), records, tokens)


def write_table(folder: Path, table: int, pieces: Iterable[TableRows], precompute: Precompute) -> None:
    """The first row must be the ABSENT one. Of all pieces but one, only the keys are held in memory."""
    keys = []
    with ExitStack() as stack:
        file = cache(lambda part: stack.enter_context(GrowingArray(_path(folder, table, part))))
        for piece in pieces:
            keys.append(mixed(piece.keys))
            fields: Arrays = {"key": piece.keys}
            for number, (name, (values, sizes)) in enumerate(piece.columns.items()):
                own = {f"parsed{number}": values}
                if (encoded := precompute(name, values)) is not None:
                    own[f"encoded{number}"] = encoded
                if sizes is not None:
                    start = file(f"tokens{number}").append(_interleaved(own))
                    own = {f"end{number}": start + sizes.cumsum(), f"size{number}": sizes}
                fields |= own
            file("records").append(_interleaved(fields))
    indexed = np.concatenate(keys)[1:]
    Vocabulary.build(indexed, np.arange(1, len(indexed) + 1)).save(_path(folder, table, "index"))


def _path(folder: Path, table: int, part: str) -> Path:
    return folder / f"table{table}-{part}.npy"


def _interleaved(fields: Arrays) -> NDArray[Any]:
    layout = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in fields.items()], align=True)
    records = np.zeros(len(next(iter(fields.values()))), layout)
    for name, values in fields.items():
        records[name] = values
    return records
