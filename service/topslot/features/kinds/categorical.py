"""One id or category a row."""

from collections.abc import Sequence
from typing import Any

from topslot.features.kinds import FeatureKind
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature
from topslot.features.text import SEPARATOR, as_in_csv, join, polynomial_hashes

Category = str | int | float | bool | None


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    """All columns are joined and hashed at once."""
    joined = [
        as_in_csv(join(column)) if f.respell else join(column) for f, column in zip(features, columns, strict=True)
    ]
    hashes, start = polynomial_hashes(SEPARATOR.join(joined)), 0
    return [Parsed(hashes[start : (start := start + len(column))]) for column in columns]


KIND = FeatureKind("id", lambda _: Category, parse)
