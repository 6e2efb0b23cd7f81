"""A fixed number of floats a row, such as an embedding that was made elsewhere."""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from topslot.errors import RequestError
from topslot.features.kinds import FeatureKind
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature

MAX_WIDTH = 1024
LARGEST = 1e15  # values are clipped here, so that their squares still fit in float32


def _json_type(feature: Feature) -> Any:
    return Annotated[list[float], Meta(min_length=feature.width, max_length=feature.width)] | None


def _matrix(feature: Feature, column: Any) -> Parsed:
    assert feature.width
    missing = (np.nan,) * feature.width
    rows = [missing if row is None else row for row in column]
    try:
        if set(map(len, rows)) != {feature.width}:
            raise ValueError
        values = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * feature.width)
    except TypeError, ValueError:
        raise RequestError(f"feature `{feature.name}` takes lists of {feature.width} numbers") from None
    return Parsed(values.clip(-LARGEST, LARGEST).astype(np.float32).reshape(len(rows), -1))


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    return list(map(_matrix, features, columns, strict=True))


KIND = FeatureKind("vector", _json_type, parse)
