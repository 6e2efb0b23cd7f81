"""One number a row."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from topslot.errors import RequestError
from topslot.features.kinds import FeatureKind
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature


def _json_type(feature: Feature) -> Any:
    """A feature that only ran from 0 to 1 may have been a column of true and false, so requests may send those."""
    is_flag = feature.scaling is not None and (feature.scaling.low, feature.scaling.high) == (0, 1)
    return float | bool | None if is_flag else float | None


def _floats(feature: Feature, column: Any) -> NDArray[np.float64]:
    """None is NaN. Where there is none, `struct` converts Python's floats three times as fast as NumPy."""
    if type(column) is not np.ndarray:
        try:
            return np.frombuffer(struct.pack(f"{len(column)}d", *column))
        except struct.error:
            pass
    try:
        return np.asarray(column, np.float64)
    except (TypeError, ValueError) as error:
        raise RequestError(f"feature `{feature.name}` takes numbers: {error}") from None


def parse(features: Sequence[Feature], columns: Sequence[Any]) -> list[Parsed]:
    return [Parsed(_floats(feature, column)) for feature, column in zip(features, columns, strict=True)]


KIND = FeatureKind("number", _json_type, parse)
