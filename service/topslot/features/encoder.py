"""Raw columns to the graph's inputs, for a log's batch and a request alike.

It takes three steps: each kind of feature parses its values, the stored tables supply what is missing, and the
results are looked up, scaled and compared.

The inputs come in two sides, `context_*` and `candidate_*`. The context side has one row when all
candidates share it, and then the graph computes it once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from operator import is_not
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from topslot.features.array_files import map_array
from topslot.features.fields import FieldLookup
from topslot.features.kinds import kinds
from topslot.features.numbers import NumberSide
from topslot.features.parsed import Parsed
from topslot.features.scaling import Projection
from topslot.features.schema import SIDES, Schema
from topslot.features.tables import ABSENT, StoredTable, TableRows, write_table
from topslot.features.text import mixed, salt_of
from topslot.features.vocabulary import Vocabulary
from topslot.types import Arrays, Bools, Ints

VOCABULARY = "vocabulary.npy"
_MOST_LOOKUPS = 64  # one for each way in which callers mix their own features with the tables'

type Columns = Mapping[str, Any]
"""A sequence of raw values for each feature."""


class Supplied(NamedTuple):
    """What the tables had for some rows."""

    unknown: dict[str, Bools]
    """For each table, which rows have a key that it lacks and none of its features."""
    precomputed: Arrays
    """What the encoder would make of the features that came from a table alone."""


class Encoder:
    """A schema, and the arrays that training fitted for it."""

    def __init__(
        self,
        schema: Schema,
        vocabulary: Vocabulary,
        projections: Mapping[str, Projection] | None = None,
        tables: Sequence[StoredTable] = (),
    ) -> None:
        self.schema, self.vocabulary, self.projections, self.tables = schema, vocabulary, projections or {}, tables
        fields = schema.fields
        self._kinds = [(kind.parse, features) for name, kind in kinds().items() if (features := schema.select(name))]
        self.supplied = {name for table in schema.tables for name in table.features}
        self._lookups: dict[tuple[str, ...], FieldLookup] = {}
        self._fallbacks = {field.name: schema.embedded + index for index, field in enumerate(fields)}
        self._in_context = {f.name for f in schema.features if f.context}
        self._bags = [field.name for field in fields if field.bag]
        ids = {side: [f.name for f in fields if not f.bag and f.context == SIDES[side]] for side in SIDES}
        self._id_columns = {f"{side}_ids": names for side, names in ids.items() if names}
        with_numbers = {number.context for number in schema.numbers}
        self._sides = [NumberSide(schema, self.projections, side) for side in SIDES if SIDES[side] in with_numbers]

    def encode(self, columns: Columns) -> Arrays:
        """The graph's inputs. Columns of one side must be equally long; for no rows, give no columns."""
        return self.encode_requests(columns)[0] if columns else {}

    def encode_requests(self, columns: Columns, pairing: Ints | None = None) -> tuple[Arrays, dict[str, Bools]]:
        """The same, and `Supplied.unknown`. Where there are several contexts, `pairing` says each candidate's."""
        parsed = self.parse(columns)
        supplied = self.fill_from_tables(parsed, lambda name: len(columns[name]), pairing)
        return self.assemble(parsed, supplied.precomputed, pairing), supplied.unknown

    def complete(self, columns: Columns) -> dict[str, Parsed]:
        """Every feature's parsed values, with the tables' filled in."""
        if not columns:
            return {}
        parsed = self.parse(columns)
        self.fill_from_tables(parsed, lambda name: len(columns[name]))
        return parsed

    def parse(self, columns: Columns) -> dict[str, Parsed]:
        """Features that a table can supply are left out if no row has a value of its own."""
        parsed: dict[str, Parsed] = {}
        for parse, features in self._kinds:
            if self.supplied:
                features = [f for f in features if f.name not in self.supplied or has_values(columns.get(f.name, ()))]
            if features:
                names = [f.name for f in features]
                parsed.update(zip(names, parse(features, [columns[name] for name in names]), strict=True))
        return parsed

    def fill_from_tables(
        self, parsed: dict[str, Parsed], rows_wanted: Callable[[str], int], pairing: Ints | None = None
    ) -> Supplied:
        """Give each row its tables' value wherever it has none of its own.

        `rows_wanted` is asked only about a candidate's feature whose table has its key in the context.
        """
        found = Supplied({}, {})
        for table, stored in zip(self.schema.tables, self.tables, strict=False):
            rows = stored.rows_of(parsed[table.key].values)
            unknown = rows == ABSENT
            for name, column, encoded in stored.take(rows):
                if name in table.extras:
                    continue
                if table.key in self._in_context and name not in self._in_context and rows_wanted(name) != len(rows):
                    column = column.take(np.zeros(rows_wanted(name), int) if pairing is None else pairing)
                    encoded = None
                if name in parsed:
                    unknown = unknown & parsed[name].missing() if parsed[name].rows == len(rows) else unknown
                    column = parsed[name].filled_from(column)
                elif encoded is not None:
                    found.precomputed[name] = encoded
                parsed[name] = column
            found.unknown[table.name] = unknown
        return found

    def assemble(
        self, parsed: Mapping[str, Parsed], precomputed: Arrays | None = None, pairing: Ints | None = None
    ) -> Arrays:
        """The graph's inputs, from every feature's parsed values."""
        ready = dict(precomputed or {})
        inputs: Arrays = {side.name: side(parsed, ready, pairing) for side in self._sides}
        lookup = self._lookup_without(tuple(ready))
        if lookup.names:
            keys, start = lookup.keys(parsed, pairing), 0
            counts = list(map(len, keys))
            rows = self.vocabulary.lookup(np.concatenate(keys), lookup.fallbacks.repeat(counts))
            for name, count in zip(lookup.names, counts, strict=True):
                ready[name] = rows[start : (start := start + count)]
        for index, name in enumerate(self._bags):
            sizes = parsed[name].sizes
            assert sizes is not None
            inputs.update(list_inputs(index, np.ascontiguousarray(ready[name], np.int64), sizes))
        for name, columns in self._id_columns.items():
            inputs[name] = np.array([ready[column] for column in columns], np.int64).T.copy()
        return inputs

    def _lookup_without(self, precomputed: tuple[str, ...]) -> FieldLookup:
        if (lookup := self._lookups.get(precomputed)) is None:
            lookup = FieldLookup(self.schema, precomputed)
            if len(self._lookups) < _MOST_LOOKUPS:
                self._lookups[precomputed] = lookup
        return lookup

    def store(self, folder: Path, table: int, pieces: Iterable[TableRows]) -> StoredTable:
        """Write the schema's table of this number, with all that depends on one of its rows alone worked out."""
        write_table(folder, table, pieces, self._precompute)
        return StoredTable.load(folder, table, self.schema.tables[table].columns)

    def _precompute(self, name: str, values: NDArray[Any]) -> NDArray[Any] | None:
        if values.dtype == np.uint64 and name in self._fallbacks:
            return self.vocabulary.lookup(mixed(values, salt_of(name)), self._fallbacks[name]).astype(np.int32)
        return self.projections[name](values).T.astype(np.float32) if name in self.projections else None

    def save(self, folder: Path) -> None:
        """All but the tables, which `store` writes."""
        self.vocabulary.save(folder / VOCABULARY)
        for number, feature in enumerate(self.schema.features):
            for part, array in zip(Projection._fields, self.projections.get(feature.name, ()), strict=False):
                np.save(folder / f"vector{number}-{part}.npy", array, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, schema: Schema) -> Self:
        projections = {
            feature.name: Projection(*(map_array(folder / f"vector{number}-{part}.npy") for part in Projection._fields))
            for number, feature in enumerate(schema.features)
            if feature.form == "vector"
        }
        tables = [StoredTable.load(folder, number, table.columns) for number, table in enumerate(schema.tables)]
        return cls(schema, Vocabulary.load(folder / VOCABULARY), projections, tables)


def has_values(column: Any) -> bool:
    return any(map(is_not, column, repeat(None)))


def list_names(index: int) -> tuple[str, str, str]:
    return f"list{index}_tokens", f"list{index}_owners", f"list{index}_sizes"


def context_names(schema: Schema) -> list[str]:
    """The inputs that would have one row for each context. A graph has only those that its features need."""
    sizes = [list_names(index)[2] for index, field in enumerate(schema.fields) if field.bag and field.context]
    return ["context_ids", "context_numbers", *sizes]


def list_inputs(index: int, tokens: Ints, sizes: Ints) -> Arrays:
    """One bag's inputs: the tokens, the row that each belongs to, and each row's size."""
    arrays = tokens, np.arange(len(sizes)).repeat(sizes), sizes.astype(np.float32)
    return dict(zip(list_names(index), arrays, strict=True))
