"""Raw columns to the graph's inputs, for a log's batch and a request alike.

The inputs come in two sides, `context_*` and `candidate_*`. The context side has one row when all
candidates share it, and then the graph computes it once.
"""

import struct
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from topslot.features.schema import Feature, Scaling, Schema
from topslot.features.text import SEPARATOR, as_in_csv, fingerprints, join, pair_keys, salt_of
from topslot.features.vocabulary import Vocabulary
from topslot.types import Arrays, Ints, Keys

Columns = Mapping[str, Any]
"""A sequence of values for each feature."""

SIDES = {"context": True, "candidate": False}


class Ids(NamedTuple):
    """The fingerprints of the list features, then of the categorical ones, in the schema's order."""

    keys: Keys
    counts: list[int]
    """How many of the keys each feature has."""
    list_sizes: list[Ints]
    """For each list feature, the tokens in each row. An empty or null list is one missing token."""


class Scaler:
    """Numbers to standardised values, then a 0/1 column for each feature that may be missing."""

    def __init__(self, features: list[Feature]) -> None:
        self.names = [f.name for f in features]
        self._optional = [i for i, f in enumerate(features) if f.optional]
        low, high, centre, width, mean, deviation = np.array(
            [[[getattr(f.scaling, name)] for f in features] for name in Scaling.model_fields]
        )
        self._constants = low, high, centre, 1 / width, mean, 1 / deviation

    def __call__(self, columns: Columns) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        low, high, centre, per_width, mean, per_deviation = self._constants
        values = np.maximum(_matrix([columns[name] for name in self.names]), low)
        np.minimum(values, high, out=values)
        values -= centre
        values *= per_width
        np.arcsinh(values, out=values)
        values -= mean
        values *= per_deviation
        np.putmask(values, missing := np.isnan(values), 0)
        if self._optional:
            values = np.concatenate((values, missing[self._optional]))
        return values.T.astype(np.float32, order="C"), missing


def _matrix(columns: list[Any]) -> NDArray[np.float64]:
    """None is NaN. Where there is none, `struct` converts Python's floats three times as fast as NumPy."""
    if type(columns[0]) is not np.ndarray:
        try:
            pack = struct.Struct(f"{len(columns[0])}d").pack
            return np.frombuffer(b"".join([pack(*column) for column in columns])).reshape(len(columns), -1)
        except struct.error:
            pass
    return np.array(columns, np.float64)


class Encoder:
    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self.schema, self.vocabulary = schema, vocabulary
        self._lists = [f.name for f in schema.select("list")]
        self._categorical = [f.name for f in schema.select("categorical")]
        self._salts = np.array([salt_of(name)[0] for name in self._lists + self._categorical], np.uint64)
        self._pair = [schema.fields.index(name) for name in schema.pair or ()]
        self._respell = schema.respell
        self._fallbacks = np.arange(len(schema.fields)) + schema.embedded
        self._id_widths = [(f"{side}_ids", n) for side, context in SIDES.items() if (n := schema.id_width(context))]
        self._scalers = [
            (f"{side}_numbers", Scaler(features))
            for side, context in SIDES.items()
            if (features := schema.select("numeric", context))
        ]

    def encode(self, columns: Columns) -> Arrays:
        """The graph's inputs. Columns of one side must be equally long; for no rows, give no columns."""
        return self.assemble(self._fingerprint(columns), columns) if columns else {}

    def assemble(self, ids: Ids, numbers: Columns) -> Arrays:
        """The same from ids that are already fingerprints, as a log's are once it has been read."""
        inputs: Arrays = {name: scale(numbers)[0] for name, scale in self._scalers}
        keys, counts, list_sizes = ids
        if not counts:
            return inputs
        if self._pair:
            pairs = pair_keys(*[keys[(start := sum(counts[:i])) : start + counts[i]] for i in self._pair])
            keys, counts = np.concatenate((keys, pairs)), [*counts, len(pairs)]
        rows = self.vocabulary.lookup(keys, self._fallbacks.repeat(counts))
        field = start = 0
        for sizes in list_sizes:
            inputs.update(list_inputs(field, rows[start : (start := start + counts[field])], sizes))
            field += 1
        for name, width in self._id_widths:
            inputs[name] = rows[start : (start := start + width * counts[field])].reshape(width, -1).T.copy()
            field += width
        return inputs

    def coverage(self, columns: Columns) -> dict[str, tuple[int, int, int]]:
        """For each feature: how many values there are, how many are missing, and how many are unseen."""
        found = {}
        for _, scale in self._scalers:
            missing = scale(columns)[1]
            for name, gaps in zip(scale.names, missing.sum(1).tolist(), strict=True):
                found[name] = (missing.shape[1], gaps, 0)
        keys, counts, _ = self._fingerprint(columns)
        if counts:
            absent = keys == fingerprints(SEPARATOR * (len(counts) - 1), self._salts).repeat(counts)
            unseen = (self.vocabulary.lookup(keys, -1) < 0) & ~absent
            sums = np.add.reduceat([absent, unseen], np.cumsum([0, *counts[:-1]]), axis=1, dtype=np.int64)
            found.update(zip(self.schema.fields, zip(counts, *sums.tolist(), strict=True), strict=False))
        return found

    def _fingerprint(self, columns: Columns) -> Ids:
        lists = [[tokens or ("",) for tokens in columns[name]] for name in self._lists]
        values = [list(chain.from_iterable(rows)) for rows in lists] + [columns[name] for name in self._categorical]
        if not values:
            return Ids(self._salts, [], [])
        counts = list(map(len, values))
        joined = SEPARATOR.join(map(join, values))
        keys = fingerprints(as_in_csv(joined) if self._respell else joined, self._salts.repeat(counts))
        return Ids(keys, counts, [np.fromiter(map(len, rows), np.int64) for rows in lists])


def list_names(index: int) -> tuple[str, str, str]:
    return f"list{index}_tokens", f"list{index}_owners", f"list{index}_sizes"


def list_inputs(index: int, tokens: Ints, sizes: Ints) -> Arrays:
    """One list feature's inputs: the tokens, the row that each belongs to, and each row's size."""
    arrays = tokens, np.arange(len(sizes)).repeat(sizes), sizes.astype(np.float32)
    return dict(zip(list_names(index), arrays, strict=True))
