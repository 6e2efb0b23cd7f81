"""A column of times, however spelled, as Unix seconds. A time without a zone is UTC."""

import re

import polars as pl

from topslot.errors import ConfigError
from topslot_training.data.reading import values

_ISO_FORMATS = [
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%d",
    "%Y%m%dT%H%M%S%.f",
    "%Y%m%dT%H%M%S%.f%#z",
]
# Dates written as one number, by their digits. Those of _SURE start with the century, and would be absurd as
# Unix times. The others could be a count of seconds, or have the day first, so the config must say.
_SURE = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%3f"}
_UNSURE = [(6, "%y%m%d"), (8, "%y%m%d%H"), (10, "%Y%m%d%H"), (10, "%y%m%d%H%M"), (12, "%y%m%d%H%M%S")]
_LOCAL = re.compile(r"(\d{1,4})([-/.])\d\d?\2(\d{1,4})( \d\d?:\d\d)?(:\d\d[.\d]*)?( [AP]M)?")
YEARS = (631_152_000, 2_524_608_000)  # 1990 to 2050
_UNIX_TODAY = (1e9, 1.99e9)  # 2001 to 2033: ten digits in this range are seconds, even if they could be a date
_SERIAL_DAYS = (40_000, 50_000)  # 2009 to 2036
_MOST = 0.9  # of a column's values, so that a few bad ones do not change how the rest are read


def seconds(column: pl.Series, time_format: str | None = None, decimal_comma: bool = False) -> pl.Series:
    """Null where unreadable. `time_format` is passed over if it fits no value: the files may differ."""
    if column.dtype in (pl.Datetime, pl.Date):
        return column.dt.epoch("us") / 1e6
    if time_format not in (None, "%s") and (found := _by_format(column, time_format)).count():
        return found
    found = (column if column.dtype.is_numeric() else values.texts(column)).cast(pl.Float64, strict=False)
    if time_format != "%s" and (layout := compact_format(column)):
        return _by_format(column, layout) if layout in _SURE.values() else found.clear(len(found))
    found = found.fill_nan(None)
    if time_format != "%s" and are_serial_days(column):
        return found.clear(len(found))
    if found.null_count() > column.null_count():
        found = _iso(column, found)
    if found.null_count() > column.null_count():
        found = found.fill_null(values.numbers(column, decimal_comma))
    for _ in range(3):  # a number counts seconds, or milli-, micro- or nanoseconds by its size
        found = (found / 1000).zip_with((found.abs() > 1e11).fill_null(False), found)
    return found


def compact_format(column: pl.Series) -> str | None:
    """The format of a column of dates that are written as one number, such as 14102100."""
    present = column.drop_nulls()
    sample = values.texts(present.gather_every(1 + len(present) // 256)).drop_nulls().str.strip_chars()
    digits = sample.filter(sample.str.contains(r"^\d{6,17}$"))
    if (
        len(digits) <= _MOST * int((~values.is_blank(sample)).sum())
        or digits.cast(pl.Int64).is_between(*_UNIX_TODAY).all()
    ):
        return None
    for length, layout in [*_SURE.items(), *_UNSURE]:
        alike = digits.filter(digits.str.len_bytes() == length)
        if len(alike) and _by_format(alike, layout).is_between(*YEARS).sum() > _MOST * len(digits):
            return layout
    return None


def are_serial_days(column: pl.Series) -> bool:
    """Whether these may be a spreadsheet's dates without their format, such as 46082.4."""
    if column.dtype.is_temporal() or not _all_serial(column.drop_nulls().head(1)):
        return False
    return _all_serial(column)


def _all_serial(column: pl.Series) -> bool:
    found = values.numbers(column, decimal_comma=True).drop_nulls()
    return bool(len(found) and found.is_between(*_SERIAL_DAYS).all())


def advice(column: pl.Series, time_format: str | None) -> str:
    """What a column that could not be read should be, to end a message with."""
    if likely := unsure_format(column):
        return f'spelled so that it is not ambiguous: set reading.time_format = "{likely}", or "%s" for seconds'
    if are_serial_days(column):
        return 'a time, not a spreadsheet\'s count of days: save it as ISO 8601, or set reading.time_format = "%s"'
    if time_format:
        return f"a time as {time_format} (reading.time_format)"
    likely = local_format(values.texts(column.drop_nulls())) or "%d/%m/%Y %H:%M"
    return f'an ISO 8601 or Unix time. For another spelling, set reading.time_format, such as "{likely}"'


def unsure_format(column: pl.Series) -> str | None:
    """The likely format of times that are not read until the config confirms it."""
    layout = None if column.dtype.is_temporal() else compact_format(column)
    return None if layout in _SURE.values() else layout


def local_format(text: pl.Series) -> str | None:
    """The one way, if there is just one, to read times such as 3/21/2026 09:30."""
    first = text.first()
    if not (found := _LOCAL.fullmatch(first.strip()) if isinstance(first, str) else None):
        return None
    lead, mark, year, minutes, second, half = found.groups()
    year = "%Y" if len(year) == 4 else "%y"
    dates = [["%Y", "%m", "%d"]] if len(lead) == 4 else [["%d", "%m", year], ["%m", "%d", year]]
    clock = f" {'%I' if half else '%H'}:%M" * bool(minutes) + ":%S%.f" * bool(second) + " %p" * bool(half)
    fitting = [layout for date in dates if not _by_format(text, layout := mark.join(date) + clock).has_nulls()]
    return fitting[0] if len(fitting) == 1 and fitting[0][:3] != "%Y-" else None


def _by_format(column: pl.Series, layout: str) -> pl.Series:
    """By strftime's codes. polars wants minutes beside hours, and spells Python's `%f` in other ways."""
    text = values.texts(column).str.strip_chars()
    if ("%H" in layout or "%I" in layout) and "%M" not in layout:
        text, layout = text + " 00", layout + " %M"
    layout = layout.replace(".%f", "%.f")
    try:
        tried = [_parsed(text, form) for form in {layout.replace("%f", f"%{digits}f") for digits in (3, 6, 9)}]
    except pl.exceptions.PolarsError as error:
        raise ConfigError(f"reading.time_format cannot be used: {str(error).splitlines()[0]}") from error
    return pl.select(pl.coalesce(tried)).to_series()


def _parsed(text: pl.Series, layout: str) -> pl.Series:
    return text.str.to_datetime(layout, strict=False, time_unit="us", cache=False).dt.epoch("us") / 1e6


def _iso(column: pl.Series, found: pl.Series) -> pl.Series:
    """`found`, with its gaps filled from ISO 8601 text. The layout of the first gap is tried first."""
    text = values.texts(column).str.strip_chars()
    text = text.set(text == "", None)
    if text.str.contains(" ", literal=True).any():
        text = text.str.replace(" ", "T", literal=True)
    if text.str.contains(" |UTC").any():
        text = text.str.replace(r" ?UTC$", "Z").str.replace(" ", "", literal=True)
    first = text.filter(found.is_null()).drop_nulls().head(1)
    for layout in sorted(_ISO_FORMATS, key=lambda layout: _parsed(first, layout).null_count()):
        found = found.fill_null(_parsed(text, layout))
        if found.null_count() == text.null_count():
            break
    return found
