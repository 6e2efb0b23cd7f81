"""The keys by which ids, tokens and combinations of ids are found in the vocabulary."""

from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np

from topslot.features.parsed import Parsed
from topslot.features.schema import Field, Schema
from topslot.features.text import mixed, pair_keys, salt_of
from topslot.types import Ints, Keys


class FieldLookup:
    """For the fields of a schema that are not `precomputed`. Whatever needs no values is worked out here, once."""

    def __init__(self, schema: Schema, precomputed: Collection[str]) -> None:
        fields = {index: field for index, field in enumerate(schema.fields) if field.name not in precomputed}
        self.names = [field.name for field in fields.values()]
        self.fallbacks = schema.embedded + np.array(list(fields), np.int64)
        sources = list(dict.fromkeys(_source(schema, f, name) for f in fields.values() for name in f.features))
        self._sources = [(name, np.array(schema.bins[name]) if binned else None) for name, binned in sources]
        self._salts = np.array([salt_of(name)[0] for name, _ in sources], np.uint64)
        self._parts = [  # each feature's source, and whether it is the context's in a candidate's field
            [
                (sources.index(_source(schema, field, name)), schema.feature(name).context != field.context)
                for name in field.features
            ]
            for field in fields.values()
        ]

    def keys(self, parsed: Mapping[str, Parsed], pairing: Ints | None = None) -> list[Keys]:
        """Each feature's name salts its keys. Where there are several contexts, `pairing` says each candidate's."""
        hashes = [parsed[name].hashes(bins) for name, bins in self._sources]
        counts, start = list(map(len, hashes)), 0
        salted = mixed(np.concatenate(hashes), self._salts.repeat(counts))
        own = [salted[start : (start := start + count)] for count in counts]

        def combined(parts: list[tuple[int, bool]]) -> Keys:
            return reduce(
                pair_keys, [own[i][pairing] if shared and pairing is not None else own[i] for i, shared in parts]
            )

        return [own[parts[0][0]] if len(parts) == 1 else combined(parts) for parts in self._parts]


def _source(schema: Schema, field: Field, name: str) -> tuple[str, bool]:
    """A feature, and whether this field takes it by its bins."""
    return name, name in schema.bins and len(field.features) > 1
