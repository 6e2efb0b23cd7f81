"""Any number of categories a row, such as the brands that a shopper has clicked. Their order is kept."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from topslot.features.kinds import FeatureKind, categorical
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature

_MISSING = ("",)


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    filled = [[_MISSING if row is None or not len(row) else row for row in column] for column in columns]
    tokens = categorical.parse(features, [list(chain.from_iterable(rows)) for rows in filled])
    return [
        Parsed(hashes, np.fromiter(map(len, rows), np.int64, len(rows)))
        for (hashes, _), rows in zip(tokens, filled, strict=True)
    ]


def _tokens(column: Any) -> int:
    return sum(map(len, filter(None, column)))


KIND = FeatureKind("bag", lambda _: list[categorical.Category] | None, parse, _tokens)
