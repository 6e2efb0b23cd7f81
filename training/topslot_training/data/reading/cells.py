"""A batch's cells read as numbers, times, text or lists, with the first bad one named by file and line."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

import polars as pl

from topslot.errors import LogError
from topslot.features.text import SEPARATOR, as_in_csv
from topslot_training.data.reading import base, times, values
from topslot_training.data.reading.base import Batch, LogFile

LARGEST_CELL = 1 << 20
_ROUNDED_ID = r"^\d[.,]\d{1,5}E\+1[1-9]$"
_UNCLEAR_POINT = 'unambiguous: the file has decimal commas. If a point separates thousands, set reading.decimal = ","'


@dataclass
class Findings:
    """What reading noticed on the way."""

    counts: Counter[str] = field(default_factory=Counter)
    missing: set[str] = field(default_factory=set)
    """Features that had a gap."""
    respelled: set[str] = field(default_factory=set)
    """Columns in which a spelling such as `7.0` or `True` was read as `7` or `true`."""
    verbatim: set[str] = field(default_factory=set)
    """Columns in which a typed file held such a spelling as text, which was left as it is."""
    skipped_examples: list[str] = field(default_factory=list)


class BatchReader:
    """Reads the columns of one batch, and remembers which rows are bad and why.

    A CSV's text is always respelled, and that of typed files in the columns that `respell` names (True for all).
    """

    def __init__(
        self, file: LogFile, batch: pl.DataFrame, findings: Findings, respell: Collection[str] | bool = ()
    ) -> None:
        self._file, self._batch, self._findings, self._reading = file, batch, findings, file.reading
        self._respell = batch.columns if file.untyped or respell is True else respell or ()
        self._faults: list[tuple[pl.Series, str, str]] = []

    def lenient(self) -> BatchReader:
        """A reader of the same batch whose bad values stop nothing."""
        return BatchReader(self._file, self._batch, Findings(), self._respell)

    def demand(self, good: pl.Series, name: str, expected: str) -> None:
        """Rows that are not `good` are bad, because their column `name` should be `expected`."""
        if not good.all(ignore_nulls=False):
            self._faults.append((~good.fill_null(False), name, expected))

    def number(self, name: str) -> pl.Series:
        """Null where it is missing."""
        found, column = self._number(name), self._column(name)
        if found.null_count() > column.null_count():
            if self._file.decimal_comma and column.dtype == pl.String:
                unclear = found.is_null() & column.str.contains(values.ONE_GROUP).fill_null(False)
                self.demand(~unclear, name, _UNCLEAR_POINT)
            good = found.is_not_null() | values.is_blank(column)
            commas = not good.all() and values.texts(column.filter(~good)).str.contains(r"\d,\d").any()
            self.demand(good, name, "a number" + " (reading.decimal says which mark is the decimal one)" * commas)
        return found

    def whole_number(self, name: str, low: float, high: float | pl.Series, expected: str) -> pl.Series:
        found = self._number(name)
        self.demand((found >= low) & (found <= high) & (found == found.round()) & found.is_finite(), name, expected)
        return found

    def label(self, name: str) -> pl.Series:
        """A click or conversion as a number, null where it is missing. Beside 1 alone, -1 is 0; beside 0, it stays."""
        found = self._number(name)
        if found.has_nulls():
            self.demand(found.is_not_null() | values.is_blank(self._column(name)), name, "0 or 1")
        return found.clip(0) if (found == -1).any() and (found.abs() == 1).all() else found

    def position(self, name: str, highest: int) -> pl.Series:
        expected = f"a position from 0 to {highest} (reading.max_position)"
        return self.whole_number(name, 0, highest, expected).cast(pl.Int16, strict=False)

    def time(self, name: str, optional: bool = False) -> pl.Series:
        """Unix seconds. If it is `optional`, a missing time is null."""
        column, layout = self._column(name), self._reading.time_format
        found = times.seconds(column, layout, self._file.decimal_comma)
        good = found.is_finite().fill_null(False)
        if not good.all():
            good = good | values.is_blank(column) if optional else good
        if not good.all():
            self.demand(good, name, times.advice(column, layout))
        return found

    def text(self, name: str) -> pl.Series:
        """A category or free text, spelled as a request would spell it. Missing is empty."""
        column = self._column(name)
        text = values.texts(column)
        if column.dtype.is_numeric():
            return text
        if text.has_nulls():
            self.demand(text.is_not_null(), name, "a single value (a list belongs in features.lists)")
            text = text.fill_null("")
        text = self._respelled(name, text)
        return values.without_null_words(text) if self._file.untyped else text

    def lists(self, name: str) -> pl.Series:
        """Lists of categories. Missing is an empty list."""
        separator = self._reading.list_separator
        found = values.lists(self._column(name), separator)
        self.demand(found.is_not_null(), name, f"a flat JSON array, or values separated by {separator}")
        if self._file.untyped:
            found = found.zip_with(~self._is_null_word(name), pl.Series([[]], dtype=found.dtype))
        return values.with_tokens(found.fill_null([]), partial(self._respelled, name))

    def vectors(self, name: str) -> pl.Series:
        """Lists of floats, null where missing."""
        column = self._column(name)
        found = values.vectors(column)
        if found.null_count() > column.null_count():
            missing = values.is_blank(column) | (values.as_json(column).cast(pl.String) == "[]")
            self.demand(found.is_not_null() | missing, name, "a JSON array of finite numbers")
        return found

    def refuse_truths(self, name: str) -> None:
        """For a number that is no flag, since a request could not send true for it either."""
        column = self._column(name)
        if not column.dtype.is_numeric() and (found := self._number(name)).is_in([0.0, 1.0]).all():
            self.demand(found.is_null() | values.texts(column).str.contains(r"\d"), name, "a number")

    def refuse_rounded_ids(self, name: str) -> None:
        if self._file.untyped and self._batch[name].dtype == pl.String:
            rounded = values.unnamed(self._batch[name]).str.contains(_ROUNDED_ID).fill_null(False)
            self.demand(~rounded, name, "a whole id: a spreadsheet has rounded it")

    def _column(self, name: str) -> pl.Series:
        """The cells, with null for those that `reading.missing` lists and for those that are too large."""
        column = values.unnamed(self._batch[name])
        if column.dtype == pl.Binary:
            column = values.as_json(column)
        if column.dtype != pl.String:
            return column
        if not (fits := (column.str.len_bytes() <= LARGEST_CELL)).all():
            self.demand(fits.fill_null(True), name, f"at most {LARGEST_CELL >> 20} MiB, the limit for a cell")
            column = column.set(~fits.fill_null(True), None)
        if self._file.untyped and (gaps := column.is_in(self._reading.missing)).any():
            column = column.set(gaps.fill_null(False), None)
        return column

    def _number(self, name: str) -> pl.Series:
        comma = self._file.decimal_comma
        return values.numbers(self._column(name), comma, grouped=self._reading.decimal == ("," if comma else "."))

    def _is_null_word(self, name: str) -> pl.Series:
        return values.texts(self._batch[name]).str.strip_chars().is_in(["", "NULL", "null"]).fill_null(False)

    def _respelled(self, name: str, text: pl.Series) -> pl.Series:
        joined = values.joined(text)
        if (plain := as_in_csv(joined)) == joined:
            return text
        if name not in self._respell:
            self._findings.verbatim.add(name)
            return text
        self._findings.respelled.add(name)
        return pl.Series(text.name, plain.split(SEPARATOR), pl.String)

    def settle(self, rows: pl.DataFrame, row_numbers: pl.Series, skip: bool) -> pl.DataFrame:
        """The good rows. Unless told to skip them, the first bad one stops the run."""
        if not self._faults:
            return rows
        bad = reduce(or_, (fault[0] for fault in self._faults))
        if not skip or not self._findings.skipped_examples:
            row = bad.arg_true()[0]
            name, expected = next((name, expected) for wrong, name, expected in self._faults if wrong[row])
            value = self._batch[name].slice(row, 1).to_list()[0]
            found = "is empty" if value in (None, "") else f"holds {str(value)[:80]!r}"
            message = f"{self._file.place(row_numbers[row])}: column `{name}` {found}, but should be {expected}"
            if not skip:
                raise LogError(message)
            self._findings.skipped_examples.append(message)
        self._findings.counts["bad rows skipped"] += int(bad.sum())
        return rows.filter(~bad)


def numbered_batches(file: LogFile, names: Sequence[str] | None, keep_empty: bool = False) -> Iterator[Batch]:
    """At least one batch of these columns, or of all. A CSV's blank lines are no rows; nor, unless kept, is `,,,`."""
    file.require(names or ())
    names = list(dict.fromkeys(names or file.columns))
    empty = True
    for rows, numbers in file.read(names, keep_empty):
        size = len(rows) // (1 + len(rows) // (base.BATCH_ROWS + 1)) + 1  # equal slices, with no short one left over
        for start in range(0, len(rows), size):
            empty = False
            yield rows.slice(start, size), numbers.slice(start, size)
    if empty:
        yield pl.DataFrame(schema={name: file.schema[name] for name in names}), pl.Series(dtype=pl.Int64)
