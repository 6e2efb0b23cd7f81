"""Features' parsed values as columns of a frame, and back again."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from topslot.features.kinds.vector import LARGEST
from topslot.features.parsed import Form, Parsed
from topslot.features.schema import Feature
from topslot.types import Ints

TYPES: dict[Form, pl.DataType] = {
    "id": pl.UInt64(),
    "bag": pl.List(pl.UInt64),
    "number": pl.Float64(),
    "vector": pl.List(pl.Float32),
}
_MISSING: dict[Form, object] = {"id": 0, "bag": [0], "number": None, "vector": None}


def feature_column(name: str) -> str:
    return f"feature:{name}"


def all_missing(feature: Feature, rows: int) -> pl.Series:
    return pl.Series([_MISSING[feature.form]], dtype=TYPES[feature.form]).new_from_index(0, rows)


def is_missing(column: pl.Series) -> pl.Series:
    if column.dtype == TYPES["bag"]:
        return (column.list.len() == 1) & (column.list.first() == 0)
    return column == 0 if column.dtype == TYPES["id"] else column.is_null()


def as_lists(tokens: pl.Series, sizes: Ints) -> pl.Series:
    """Cut a flat column into consecutive lists, none of them empty."""
    owners = pl.Series("owner", np.arange(len(sizes)).repeat(sizes)).set_sorted()
    return owners.to_frame().with_columns(token=tokens).group_by("owner", maintain_order=True).agg("token")["token"]


def to_parsed(feature: Feature, column: pl.Series) -> Parsed:
    if feature.form == "bag":
        return Parsed(column.explode(empty_as_null=False).to_numpy(), column.list.len().to_numpy().astype(np.int64))
    if feature.form != "vector":
        return Parsed(column.to_numpy())
    vectors = np.full((len(column), feature.width or 1), np.nan, np.float32)
    given = column.drop_nulls().explode(empty_as_null=False).to_numpy().reshape(-1, vectors.shape[1])
    vectors[column.is_not_null().to_numpy()] = given.clip(-LARGEST, LARGEST)
    return Parsed(vectors)


def from_parsed(parsed: Parsed) -> pl.Series:
    values = pl.Series(np.ascontiguousarray(parsed.values))
    if parsed.sizes is not None:
        return as_lists(values, parsed.sizes)
    if parsed.values.ndim == 1:
        return values.fill_nan(None) if values.dtype.is_float() else values
    return pl.select(pl.when(pl.Series(~parsed.missing())).then(values.arr.to_list())).to_series()


def parsed_features(features: Iterable[Feature], rows: pl.DataFrame) -> dict[str, Parsed]:
    return {f.name: to_parsed(f, rows[feature_column(f.name)]) for f in features}
