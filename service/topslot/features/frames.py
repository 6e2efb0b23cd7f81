"""A polars or pandas frame or an Arrow table as plain columns. It is known by its methods, so none is imported."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any, Protocol

import numpy as np

from topslot.errors import RequestError


class Frame(Protocol):
    """Rows that can be handed over as Arrow, as the frames of polars and pandas can."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def is_frame(value: object) -> bool:
    """Older pandas, and polars' lazy frames, do not speak Arrow."""
    return any(hasattr(value, name) for name in ("__arrow_c_stream__", "iloc", "collect_schema"))


def columns_of(frame: Any, wanted: Collection[str]) -> dict[str, list[Any]]:
    """Those of the `wanted` columns that it has, with values as a request would hold them."""
    if not any(hasattr(frame, name) for name in ("iloc", "get_column", "to_pylist")):
        raise RequestError(f"candidates are a dict of columns, a frame or an Arrow table, not a {type(frame).__name__}")
    if hasattr(frame, "iloc") and set(frame.index.names) & (set(wanted) - set(frame.columns)):
        frame = frame.reset_index()
    names = list(frame.column_names if hasattr(frame, "to_pylist") else frame.columns)
    chosen = [name for name in names if name in wanted] or names[:1]  # one column tells how many candidates there are
    return {name: values_of(frame[name]) for name in chosen}


def values_of(column: Any) -> list[Any]:
    """One column as Python's own values, with None for a gap."""
    return list(map(_plain, _cells(column)))


def _cells(column: Any) -> Any:
    if hasattr(column, "notna"):  # pandas has several kinds of gap
        return column.astype(object).where(column.notna(), None)
    return column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return text_of_bytes(value) if isinstance(value, bytes) else value


def text_of_bytes(value: bytes) -> str:
    """Warehouses store text as bytes. What is not text, such as a packed UUID, is spelled in hex."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
