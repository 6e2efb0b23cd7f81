"""One side's matrix of numbers: its numeric features, its vectors' components and its matches."""

from collections.abc import Mapping

import numpy as np

from topslot.features.matches import compare
from topslot.features.parsed import Parsed
from topslot.features.scaling import Projection, Scaler
from topslot.features.schema import SIDES, Schema
from topslot.types import Arrays, Floats, Ints


class NumberSide:
    """Its columns are in the order of `Schema.numbers`."""

    def __init__(self, schema: Schema, projections: Mapping[str, Projection], side: str) -> None:
        context = SIDES[side]
        self.name, self._projections = f"{side}_numbers", projections
        self.scaler = Scaler(numeric) if (numeric := schema.of_form("number", context)) else None
        self._vectors = [f.name for f in schema.of_form("vector", context)]
        self._matches = [m for m in schema.matches if schema.is_context(m) == context and schema.match_width(m)]
        self._paired = set() if context else {f.name for f in schema.features if f.context}

    def __call__(self, parsed: Mapping[str, Parsed], precomputed: Arrays, pairing: Ints | None) -> Floats:
        blocks = [self.scaler([parsed[name].values for name in self.scaler.names])] if self.scaler else []
        for name in self._vectors:
            blocks.append(precomputed[name].T if name in precomputed else self._projections[name](parsed[name].values))
        for match in self._matches:
            if pairing is not None and match[1] in self._paired:
                blocks.append(compare(match, {**parsed, match[1]: parsed[match[1]].take(pairing)}, self._projections))
            else:
                blocks.append(compare(match, parsed, self._projections, pairing if match[0] in self._paired else None))
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks, dtype=np.float32)).T.astype(
            np.float32, order="C"
        )
