"""The latest rows of an ad or query table, as a version stores them. Workers map the same files.

A key's values lie side by side in one record, so that a table of millions costs a look-up few cache misses. Beside
each parsed value lies what the encoder makes of it, which a request then need not work out again.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from topslot.features.parsed import Parsed, concatenate, token_places
from topslot.features.schema import TableSchema
from topslot.features.text import mixed
from topslot.features.vocabulary import Vocabulary, map_array
from topslot.types import Arrays, Ints, Keys

ABSENT = 0
"""The row for a key that is not in the table. Every feature is missing there."""
ADVERTISER = "advertiser"
"""The auction reads this column, so a table keeps it even where it is no feature."""

Precompute = Callable[[str, NDArray[Any]], NDArray[Any] | None]
"""From a feature's name and parsed values to what the encoder makes of each, or None if that is not worth storing."""

_VALUES_A_STEP = 1 << 18  # bounds the memory that precomputing takes


class TableRows(NamedTuple):
    """A table's content. Each column has the ABSENT row, then one row for each of the hashes in `keys`."""

    keys: Keys
    columns: dict[str, Parsed]

    def updated_with(self, newer: "TableRows") -> "TableRows":
        """All of `newer`'s rows, and those of these whose key it lacks. It must have the same columns."""
        kept = np.flatnonzero(~np.isin(self.keys, newer.keys))
        columns = {name: concatenate([newer.columns[name], old.take(kept + 1)]) for name, old in self.columns.items()}
        return TableRows(np.concatenate([newer.keys, self.keys[kept]]), columns)


class StoredTable:
    """`records` has a row for each key. A bag's tokens lie in an array of their own, and the record says where."""

    def __init__(
        self, names: list[str], index: Vocabulary, records: NDArray[Any], tokens: Mapping[int, NDArray[Any]]
    ) -> None:
        """Columns are numbered as in `names`, since a feature's name may not suit a file or a field."""
        self.names, self._index, self._records, self._tokens = names, index, records, tokens

    @classmethod
    def build(cls, rows: TableRows, precompute: Precompute) -> Self:
        fields: Arrays = {"key": np.concatenate([np.zeros(1, np.uint64), rows.keys])}
        tokens = {}
        for number, (name, (values, sizes)) in enumerate(rows.columns.items()):
            own = {f"parsed{number}": values}
            steps = [precompute(name, values[at : at + _VALUES_A_STEP]) for at in range(0, len(values), _VALUES_A_STEP)]
            if encoded := [step for step in steps if step is not None]:
                own[f"encoded{number}"] = np.concatenate(encoded)
            if sizes is not None:
                tokens[number], own = _interleaved(own), {f"end{number}": sizes.cumsum(), f"size{number}": sizes}
            fields |= own
        index = Vocabulary.build(mixed(rows.keys), np.arange(1, len(rows.keys) + 1))
        return cls(list(rows.columns), index, _interleaved(fields), tokens)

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

    def content(self) -> TableRows:
        holders = [self._tokens.get(number, self._records) for number in range(len(self.names))]
        columns = {
            name: Parsed(holder[f"parsed{number}"], self._records[f"size{number}"] if number in self._tokens else None)
            for number, (name, holder) in enumerate(zip(self.names, holders, strict=True))
        }
        return TableRows(self._records["key"][1:], columns)

    def save(self, folder: Path, table: int) -> None:
        self._index.save(folder / f"table{table}-index.npy")
        np.save(folder / f"table{table}-records.npy", self._records, allow_pickle=False)
        for number, tokens in self._tokens.items():
            np.save(folder / f"table{table}-tokens{number}.npy", tokens, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, table: int, schema: TableSchema) -> Self:
        records = map_array(folder / f"table{table}-records.npy")
        bags = [number for number in range(len(schema.columns)) if f"size{number}" in (records.dtype.names or ())]
        tokens = {number: map_array(folder / f"table{table}-tokens{number}.npy") for number in bags}
        return cls(schema.columns, Vocabulary.load(folder / f"table{table}-index.npy"), records, tokens)


def _interleaved(fields: Arrays) -> NDArray[Any]:
    layout = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in fields.items()], align=True)
    records = np.zeros(len(next(iter(fields.values()))), layout)
    for name, values in fields.items():
        records[name] = values
    return records
