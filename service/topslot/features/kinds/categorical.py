"""One id or category a row."""

from collections.abc import Sequence
from typing import Any

from topslot.features.kinds import FeatureKind
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature
from topslot.features.text import SEPARATOR, as_in_csv, join, polynomial_hashes
from topslot.types import Keys

type Category = str | int | float | bool | None


def _hashes(features: Sequence[Feature], columns: Sequence[Any]) -> Keys:
    """Most columns are plain text, which needs no look at each value. One with a separator in it gives too many."""
    if not any(f.respell for f in features):
        try:
            hashes = polynomial_hashes(SEPARATOR.join(map(SEPARATOR.join, columns)))
            if len(hashes) == sum(map(len, columns)):
                return hashes
        except TypeError:
            pass
    joined = [
        as_in_csv(join(column)) if f.respell else join(column) for f, column in zip(features, columns, strict=True)
    ]
    return polynomial_hashes(SEPARATOR.join(joined))


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    """All columns are joined and hashed at once."""
    hashes, start = _hashes(features, columns), 0
    return [Parsed(hashes[start : (start := start + len(column))]) for column in columns]


KIND = FeatureKind("id", lambda _: Category, parse)
