"""One column of any type as text, numbers, times or lists.

Each reader gives null for what it cannot read; `is_blank` tells that apart from a real gap.
"""

import json

import polars as pl

from topslot.features.text import ESCAPED_SEPARATOR, SEPARATOR, text_of

_NO_NUMBER = ["", "null", "na", "nan", "n/a", "#n/a", "\\n"]
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
_TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%d",
    "%Y%m%dT%H%M%S%.f",
    "%Y%m%dT%H%M%S%.f%#z",
]


def is_blank(column: pl.Series) -> pl.Series:
    """Missing, by the rules for a column of numbers."""
    if column.dtype.is_nested():
        return column.is_null()
    return texts(column).str.strip_chars().str.to_lowercase().is_in(_NO_NUMBER).fill_null(True)


def texts(column: pl.Series) -> pl.Series:
    """Categories, spelled as `topslot.features.text.text_of` spells them."""
    if column.dtype.is_float():
        distinct = column.drop_nulls().unique()
        spelled = [text_of(value) for value in distinct.to_numpy()]
        return column.replace_strict(distinct, spelled, default="", return_dtype=pl.String)
    if column.dtype == pl.Decimal:
        return column.cast(pl.String).str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1").fill_null("")
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    return as_json(column).cast(pl.String).fill_null("")


def joined(column: pl.Series) -> str:
    """Texts as `topslot.features.text.join` joins them."""
    whole: str = column.str.join(SEPARATOR).item()
    if whole.count(SEPARATOR) >= len(column) > 0:
        return joined(column.str.replace_all(SEPARATOR, ESCAPED_SEPARATOR, literal=True))
    return whole


def numbers(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """With `decimal_comma`, a column that uses the comma may not use the point too: 1.234 would be ambiguous."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).fill_nan(None)
    text = texts(column)
    found = text.cast(pl.Float64, strict=False)
    if found.null_count() > column.null_count():
        text = text.str.strip_chars().str.to_lowercase()
        if decimal_comma and text.str.contains(r"^-?\d+,\d+(e.*)?$").any():
            text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        found = text.cast(pl.Float64, strict=False).fill_nan(None)
        truths = text.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
        if truths.count() > (~found.is_in([0.0, 1.0])).sum():  # among other numbers, a word is a mistake
            found = found.fill_null(truths)
    return found.fill_nan(None)


def seconds(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Unix time. A number counts seconds, or milli-, micro- or nanoseconds by its size; a naive time is UTC."""
    if column.dtype in (pl.Datetime, pl.Date):
        return column.dt.epoch("us") / 1e6
    found = (column if column.dtype.is_numeric() else texts(column)).cast(pl.Float64, strict=False).fill_nan(None)
    if found.is_between(19_000_000, 21_000_000).all() and not found.has_nulls():  # perhaps 20260301
        days = texts(found).str.to_date("%Y%m%d", strict=False)
        found = found if days.has_nulls() else seconds(days)
    if found.has_nulls():
        text = texts(column).str.strip_chars().str.replace(" ", "T", literal=True).str.replace(r" ?UTC$", "Z")
        text = text.str.replace(" ", "", literal=True)
        for layout in _TIME_FORMATS:
            times = text.str.to_datetime(layout, strict=False, time_unit="us", cache=False)
            found = found.fill_null(times.dt.epoch("us") / 1e6)
            if not found.has_nulls():
                break
        else:
            found = found.fill_null(numbers(column, decimal_comma))
    for _ in range(3):
        found = (found / 1000).zip_with((found.abs() > 1e11).fill_null(False), found)
    return found


def lists(column: pl.Series) -> pl.Series:
    """Lists of any type. In text, a JSON array or values separated by |. Null is an empty list."""
    if column.dtype in (pl.List, pl.Array):
        found = column.arr.to_list() if column.dtype == pl.Array else column
        return found.fill_null([])
    text = texts(column)
    split, is_json = text.str.split("|"), text.str.strip_chars_start().str.starts_with("[").fill_null(False)
    if not is_json.any():
        return split
    arrays = text.zip_with(is_json, pl.Series(["[]"]))
    try:
        decoded = arrays.str.json_decode(pl.List(pl.String))
    except pl.exceptions.ComputeError:
        decoded = pl.Series([_json_list(value) for value in arrays], dtype=pl.List(pl.String))
    return decoded.zip_with(is_json, split)


def _json_list(text: str) -> list[str] | None:
    try:
        return [text_of(token) for token in json.loads(text)]
    except ValueError:
        return None


def as_json(column: pl.Series) -> pl.Series:
    """What a CSV cannot hold, as text: lists and objects as JSON, bytes in hex, durations by ISO 8601."""
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if not column.dtype.is_nested():
        return column
    text = column.to_frame("v").to_struct().struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return text.set(column.is_null(), None).alias(column.name)
