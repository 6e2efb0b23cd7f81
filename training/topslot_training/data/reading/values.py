"""One column of any type as text, numbers, lists or vectors.

Each reader gives null for what it cannot read; `is_blank` tells that apart from a real gap.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from topslot.features.frames import text_of_bytes
from topslot.features.text import ESCAPED_SEPARATOR, SEPARATOR, text_of

_NO_NUMBER = ["", "null", "none", "na", "<na>", "nan", "nat", "n/a", "#n/a", "\\n"]
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
_PYTHON_LIST = r"""^\[('[^'"\\]*'(, )?)+\]$"""  # as pandas writes a list of text to a CSV
ONE_GROUP = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
"""1.298: among decimal commas, its point may separate thousands."""

_tokens = msgspec.json.Decoder(list[str | int | float | bool | None]).decode


def unnamed(column: pl.Series) -> pl.Series:
    """polars takes a name such as `^a.*$` or `*` for a pattern, even in the methods of a series."""
    return column.alias("cell")


def is_blank(column: pl.Series) -> pl.Series:
    """Missing, by the rules for a column of numbers."""
    if (column := unnamed(column)).dtype.is_float():
        return column.fill_nan(None).is_null()
    if column.dtype.is_nested() or column.dtype.is_numeric() or column.dtype.is_temporal():
        return column.is_null()
    return texts(column).str.strip_chars().str.to_lowercase().is_in(_NO_NUMBER).fill_null(True)


def texts(column: pl.Series) -> pl.Series:
    """Categories, spelled as `topslot.features.text.text_of` spells them."""
    if (column := unnamed(column)).dtype.is_float():
        distinct = column.drop_nulls().unique()
        spelled = [text_of(value) for value in distinct.to_numpy()]
        return column.replace_strict(distinct, spelled, default="", return_dtype=pl.String)
    if column.dtype == pl.Decimal:
        return column.cast(pl.String).str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1").fill_null("")
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), dtype=pl.String, eager=True)
    text = column if column.dtype == pl.String else as_json(column).cast(pl.String)
    return text.fill_null("") if text.has_nulls() else text


def without_null_words(text: pl.Series) -> pl.Series:
    """Among numbers, `NULL` or `NA` stands for a gap. Among words it is a word, as Namibia's `NA` is."""
    first = text.head(16)
    if (first.cast(pl.Float64, strict=False).is_null() & ~is_blank(first)).any():
        return text
    words = text.filter(text.cast(pl.Float64, strict=False).fill_nan(None).is_null())
    if not (words != "").any() or not is_blank(words).all():
        return text
    if len(words) == len(text) and not words.str.to_lowercase().is_in(["", "null"]).all():
        return text
    return text.set(is_blank(text), "")


def joined(column: pl.Series) -> str:
    """Texts as `topslot.features.text.join` joins them."""
    whole: str = column.str.join(SEPARATOR).item()
    if whole.count(SEPARATOR) >= len(column) > 0:
        return joined(column.str.replace_all(SEPARATOR, ESCAPED_SEPARATOR, literal=True))
    return whole


def numbers(column: pl.Series, decimal_comma: bool = False, grouped: bool = False) -> pl.Series:
    """With `grouped`, the decimal mark is certain, so the other mark separates thousands.

    True and false are 1 and 0, unless they stand among other numbers, where a word is a mistake.
    """
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return unnamed(column).cast(pl.Float64).fill_nan(None)
    text = texts(column)
    if decimal_comma and not grouped:
        text = text.set(text.str.contains(ONE_GROUP).fill_null(False), "?")
    found = text.cast(pl.Float64, strict=False)
    if found.null_count() > column.null_count() or (decimal_comma and grouped):
        text = text.str.strip_chars().str.to_lowercase().str.replace("\N{MINUS SIGN}", "-", literal=True)
        if decimal_comma or grouped:
            text = _with_decimal_point(text, "," if decimal_comma else ".")
        found = text.cast(pl.Float64, strict=False).fill_nan(None)
        truths = text.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
        if truths.count() and found.is_in([0.0, 1.0]).not_().sum() < truths.count():
            found = found.fill_null(truths)
    return found.fill_nan(None)


def _with_decimal_point(text: pl.Series, mark: str) -> pl.Series:
    group = "[.\\s']" if mark == "," else "[,\\s']"
    has_groups = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d+)?$").fill_null(False)
    return text.str.replace_all(group, "").zip_with(has_groups, text).str.replace(mark, ".", literal=True)


def lists(column: pl.Series, separator: str = "|") -> pl.Series:
    """Lists of text, from a list column, a JSON array or separated values. A gap is an empty list."""
    if column.dtype in (pl.List, pl.Array):
        rows = (column.arr.to_list() if column.dtype == pl.Array else column).fill_null([])
        if rows.explode().dtype.is_nested():
            return pl.Series(dtype=pl.List(pl.String)).clear(len(rows))
        return with_tokens(rows, texts)
    text = texts(column)
    found = text.str.split(separator).zip_with((text != "").fill_null(True), pl.Series([[]], dtype=pl.List(pl.String)))
    bracketed = text.str.contains(r"^\s*(\[|\{.*\}\s*$)").fill_null(False)
    if not bracketed.any():
        return found
    arrays = text.zip_with(bracketed, pl.Series(["[]"]))
    arrays = arrays.str.replace_all("'", '"').zip_with(arrays.str.contains(_PYTHON_LIST), arrays)
    return with_tokens(_decoded(arrays), texts).zip_with(bracketed, found)


def vectors(column: pl.Series) -> pl.Series:
    """Lists of finite floats, from a list column or from numbers in text. A gap or an empty list is null."""
    if column.dtype in (pl.List, pl.Array):
        rows = column.arr.to_list() if column.dtype == pl.Array else column
        if (inner := rows.explode().dtype).is_nested() or inner == pl.Boolean:
            return pl.Series(dtype=pl.List(pl.Float32)).clear(len(rows))
    else:
        rows = _split_numbers(texts(column).str.strip_chars("[]{}() \r\n"))
    found = rows.cast(pl.List(pl.Float32), strict=False)
    whole = found.list.eval(pl.element().is_finite().fill_null(False)).list.all() & (found.list.len() > 0)
    return found if whole.all(ignore_nulls=False) else pl.select(pl.when(whole).then(found)).to_series()


def _split_numbers(text: pl.Series) -> pl.Series:
    """At commas, as JSON has them; at bars; or at white space, as NumPy prints them."""
    for separator in "|,":
        if text.str.contains(separator, literal=True).any():
            return with_tokens(text.str.split(separator), lambda tokens: tokens.str.strip_chars())
    return text.str.extract_all(r"\S+")


def with_tokens(rows: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """The same lists, with all their tokens changed into text by one call."""
    return rows.list.eval(pl.element().map_batches(change, pl.String, is_elementwise=True))


def _decoded(arrays: pl.Series) -> pl.Series:
    """Flat JSON arrays: all at once if polars can, or else one by one, with null for each bad one."""
    if not arrays.str.contains(r"(?s)\{|\[.*\[").any():  # deep nesting would crash polars
        with suppress(pl.exceptions.PolarsError):
            return arrays.str.json_decode(pl.List(pl.String))
    return pl.Series(list(map(_decoded_one, arrays)), dtype=pl.List(pl.String))


def _decoded_one(array: str) -> list[str] | None:
    try:
        return list(map(text_of, _tokens(array)))
    except msgspec.DecodeError:
        return None


def as_json(column: pl.Series) -> pl.Series:
    """What a CSV cannot hold, as text: lists and objects as JSON, bytes as their text, durations by ISO 8601."""
    if (column := unnamed(column)).dtype == pl.Binary:
        try:
            return column.cast(pl.String)
        except pl.exceptions.ComputeError:
            return pl.Series([None if cell is None else text_of_bytes(cell) for cell in column], dtype=pl.String)
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if not column.dtype.is_nested():
        return column
    if column.dtype == pl.List(pl.Binary):
        column = with_tokens(column, as_json)
    text = pl.DataFrame({"v": column}).to_struct().struct.json_encode()
    return text.str.strip_prefix('{"v":').str.strip_suffix("}").set(column.is_null(), None)


def row_hashes(rows: pl.DataFrame) -> pl.Series:
    """Equal for equal rows, whatever the order of the columns. They differ between releases of polars."""
    return pl.DataFrame({f"c{index}": rows[name] for index, name in enumerate(sorted(rows.columns))}).hash_rows()


def as_cells(objects: Sequence[Any]) -> pl.Series:
    """Python values of mixed kinds as text that reads as a request's would, with lists as JSON."""

    def cell(value: Any) -> str | None:
        if value is None or type(value) is str:
            return value
        return msgspec.json.encode(value).decode() if isinstance(value, list | tuple | dict) else text_of(value)

    return pl.Series(list(map(cell, objects)), dtype=pl.String)
