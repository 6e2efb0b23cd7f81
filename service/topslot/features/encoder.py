"""Raw columns to the graph's inputs, for a log's batch and a request alike.

It takes three steps: each kind of feature parses its values, the stored tables supply what is missing, and the
results are looked up, scaled and compared.

The inputs come in two sides, `context_*` and `candidate_*`. The context side has one row when all
candidates share it, and then the graph computes it once.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import repeat
from operator import is_not
from pathlib import Path
from typing import Any, Self

import numpy as np

from topslot.features.kinds import kinds
from topslot.features.matches import overlap, similarity
from topslot.features.parsed import Parsed
from topslot.features.scaling import Projection, Scaler
from topslot.features.schema import SIDES, Field, Schema
from topslot.features.tables import ABSENT, StoredTable
from topslot.features.text import mixed, pair_keys, salt_of
from topslot.features.vocabulary import Vocabulary, map_array
from topslot.types import Arrays, Bools, Floats, Ints, Keys

VOCABULARY = "vocabulary.npy"

Columns = Mapping[str, Any]
"""A sequence of raw values for each feature."""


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
        self._supplied = {name for table in schema.tables for name in table.features}
        self._fields, self._hashed = fields, [field.name for field in fields if len(field.features) == 1]
        self._salts = np.array([salt_of(name)[0] for name in self._hashed], np.uint64)
        self._fallbacks = np.arange(len(fields)) + schema.embedded
        self._bags = [field.name for field in fields if field.bag]
        widths = {side: sum(not f.bag and f.context == context for f in fields) for side, context in SIDES.items()}
        self._id_widths = [(f"{side}_ids", width) for side, width in widths.items() if width]
        self._sides = [
            _NumberSide(self, side) for side in SIDES if any(n.context == SIDES[side] for n in schema.numbers)
        ]

    def encode(self, columns: Columns) -> Arrays:
        """The graph's inputs. Columns of one side must be equally long; for no rows, give no columns."""
        return self.assemble(self.complete(columns)) if columns else {}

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
            if self._supplied:
                features = [f for f in features if f.name not in self._supplied or _has_values(columns[f.name])]
            if features:
                names = [f.name for f in features]
                parsed.update(zip(names, parse(features, [columns[name] for name in names]), strict=True))
        return parsed

    def fill_from_tables(self, parsed: dict[str, Parsed], rows_wanted: Callable[[str], int]) -> dict[str, Bools]:
        """Give each row its tables' value wherever it has none of its own.

        Returns, for each table, which rows have a key that it lacks and none of its features.
        """
        unknown = {}
        for table, stored in zip(self.schema.tables, self.tables, strict=False):
            rows = stored.rows_of(parsed[table.key].values)
            unknown[table.name] = rows == ABSENT
            for name in table.features:
                size = rows_wanted(name)
                found = stored.take(name, rows if len(rows) == size else rows.repeat(size))
                if name in parsed:
                    unknown[table.name] = unknown[table.name] & parsed[name].missing()
                    found = parsed[name].filled_from(found)
                parsed[name] = found
        return unknown

    def assemble(self, parsed: Mapping[str, Parsed]) -> Arrays:
        """The graph's inputs, from every feature's parsed values."""
        inputs: Arrays = {side.name: side(parsed) for side in self._sides}
        if not self._fields:
            return inputs
        keys = self.keys(parsed)
        counts = list(map(len, keys))
        rows = self.vocabulary.lookup(np.concatenate(keys), self._fallbacks.repeat(counts))
        field = start = 0
        for name in self._bags:
            sizes = parsed[name].sizes
            assert sizes is not None
            inputs.update(list_inputs(field, rows[start : (start := start + counts[field])], sizes))
            field += 1
        for name, width in self._id_widths:
            inputs[name] = rows[start : (start := start + width * counts[field])].reshape(width, -1).T.copy()
            field += width
        return inputs

    def keys(self, parsed: Mapping[str, Parsed]) -> list[Keys]:
        """Each field's keys in the vocabulary. A feature's name salts them, which keeps the features apart."""
        hashes = [parsed[name].values for name in self._hashed]
        keys, start = mixed(np.concatenate(hashes), self._salts.repeat(list(map(len, hashes)))), 0
        own = {name: keys[start : (start := start + len(h))] for name, h in zip(self._hashed, hashes, strict=True)}
        return [_combined(field, own) for field in self._fields]

    def coverage(self, columns: Columns) -> dict[str, tuple[int, int, int]]:
        """For each feature: how many values there are, how many are missing, and how many are unseen."""
        parsed = self.complete(columns)
        found = {name: (len(column.values), int(column.missing().sum()), 0) for name, column in parsed.items()}
        for name, salt in zip(self._hashed, self._salts, strict=True):
            hashes = parsed[name].values
            unseen = self.vocabulary.lookup(mixed(hashes[hashes != 0], salt), -1) < 0
            found[name] = (*found[name][:2], int(unseen.sum()))
        return found

    def save(self, folder: Path) -> None:
        self.vocabulary.save(folder / VOCABULARY)
        for number, feature in enumerate(self.schema.features):
            for part, array in zip(Projection._fields, self.projections.get(feature.name, ()), strict=False):
                np.save(folder / f"vector{number}-{part}.npy", array, allow_pickle=False)
        for number, table in enumerate(self.tables):
            table.save(folder, number)

    @classmethod
    def load(cls, folder: Path, schema: Schema) -> Self:
        projections = {
            feature.name: Projection(*(map_array(folder / f"vector{number}-{part}.npy") for part in Projection._fields))
            for number, feature in enumerate(schema.features)
            if feature.form == "vector"
        }
        bags = {feature.name for feature in schema.features if feature.form == "bag"}
        tables = [StoredTable.load(folder, number, table, bags) for number, table in enumerate(schema.tables)]
        return cls(schema, Vocabulary.load(folder / VOCABULARY), projections, tables)


class _NumberSide:
    """Makes one side's matrix of numbers, in the order of `Schema.numbers`."""

    def __init__(self, encoder: Encoder, side: str) -> None:
        schema, context = encoder.schema, SIDES[side]
        self.name, self._projections = f"{side}_numbers", encoder.projections
        self._scaler = Scaler(numeric) if (numeric := schema.of_form("number", context)) else None
        self._vectors = [f.name for f in schema.of_form("vector", context)]
        self._matches = [m for m in schema.matches if schema.is_context(m) == context and schema.match_width(m)]

    def __call__(self, parsed: Mapping[str, Parsed]) -> Floats:
        blocks = [self._scaler([parsed[name].values for name in self._scaler.names])] if self._scaler else []
        blocks += [self._projections[name](parsed[name].values) for name in self._vectors]
        blocks += [compare(match, parsed, self._projections) for match in self._matches]
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).T.astype(np.float32, order="C")


def compare(match: tuple[str, str], parsed: Mapping[str, Parsed], projections: Mapping[str, Projection]) -> Floats:
    """A match's numbers, as [column, row]."""
    first, second = match
    if first not in projections:
        return overlap(parsed[first], parsed[second])
    typical_lengths = float(projections[first].length[0] * projections[second].length[0])
    return similarity(parsed[first].values, parsed[second].values, typical_lengths)


def _combined(field: Field, keys: Mapping[str, Keys]) -> Keys:
    names = field.features
    return keys[names[0]] if len(names) == 1 else reduce(pair_keys, map(keys.__getitem__, names))


def _has_values(column: Any) -> bool:
    return any(map(is_not, column, repeat(None)))


def list_names(index: int) -> tuple[str, str, str]:
    return f"list{index}_tokens", f"list{index}_owners", f"list{index}_sizes"


def list_inputs(index: int, tokens: Ints, sizes: Ints) -> Arrays:
    """One bag's inputs: the tokens, the row that each belongs to, and each row's size."""
    arrays = tokens, np.arange(len(sizes)).repeat(sizes), sizes.astype(np.float32)
    return dict(zip(list_names(index), arrays, strict=True))
