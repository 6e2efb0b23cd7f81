"""A batch's cells read as numbers, times, ids or lists, with the first bad one named by file and line."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.features.schema import Feature
from topslot.features.text import SEPARATOR, as_in_csv, fingerprints, salt_of
from topslot_training.data.reading import values
from topslot_training.data.reading.files import LogFile

_ROUNDED_ID = r"^\d[.,]\d{1,5}E\+1[1-9]$"


@dataclass
class Findings:
    """What reading noticed on the way."""

    counts: Counter[str] = field(default_factory=Counter)
    missing: set[str] = field(default_factory=set)
    """Features that had a gap."""
    respelled: bool = False
    skipped_examples: list[str] = field(default_factory=list)


class BatchReader:
    """Reads the columns of one batch, and remembers which rows are bad and why."""

    def __init__(self, file: LogFile, batch: pl.DataFrame, findings: Findings, respell: bool = False) -> None:
        self._file, self._batch, self._findings = file, batch, findings
        self._respell, self._decimal_comma = respell or file.format == "csv", file.separator == ";"
        self._faults: list[tuple[pl.Series, str, str]] = []

    def demand(self, good: pl.Series, name: str, expected: str) -> None:
        if not good.all(ignore_nulls=False):
            self._faults.append((~good.fill_null(False), name, expected))

    def number(self, name: str) -> pl.Series:
        return values.numbers(self._batch[name], self._decimal_comma)

    def whole_number(self, name: str, low: float, high: float | pl.Series, expected: str) -> pl.Series:
        found = self.number(name)
        self.demand((found >= low) & (found <= high) & (found == found.round()) & found.is_finite(), name, expected)
        return found

    def time(self, name: str) -> pl.Series:
        found = values.seconds(self._batch[name], self._decimal_comma)
        self.demand(found.is_finite(), name, "an ISO 8601 or Unix time")
        return found

    def position(self, name: str, highest: int) -> pl.Series:
        expected = f"a position from 0 to {highest} (reading.max_position)"
        return self.whole_number(name, 0, highest, expected).cast(pl.Int16, strict=False)

    def text(self, name: str) -> pl.Series:
        text = self._texts(name, self._batch[name])
        return pl.Series(self._joined(text).split(SEPARATOR)[: len(text)], dtype=pl.String)

    def key(self, name: str) -> pl.Series:
        return self._keys(name, self._texts(name, self._batch[name]))

    def refuse_rounded_ids(self, name: str) -> None:
        if self._file.format == "csv":
            rounded = self._batch[name].str.contains(_ROUNDED_ID).fill_null(False)
            self.demand(~rounded, name, "a whole id: a spreadsheet has rounded it")

    def feature(self, feature: Feature) -> pl.Series:
        name, column = feature.name, self._batch[feature.name]
        if feature.kind == "categorical":
            return self.key(name)
        if feature.kind == "numeric":
            found = self.number(name)
            if found.has_nulls():
                self._findings.missing.add(name)
                if found.null_count() > column.null_count():
                    self.demand(found.is_not_null() | values.is_blank(column), name, "a number")
            return found
        rows = values.lists(column)
        self.demand(rows.is_not_null(), name, "a JSON array, or values separated by |")
        sizes = rows.list.len().fill_null(0).clip(1).to_numpy()
        tokens = values.texts(rows.explode(empty_as_null=True, keep_nulls=True))
        if tokens.has_nulls():
            raise LogError(f"{self._file.path}: column `{name}` holds lists of lists or objects, not of categories")
        return as_lists(self._keys(name, tokens), sizes)

    def _texts(self, name: str, column: pl.Series) -> pl.Series:
        text = values.texts(column)
        self.demand(text.is_not_null(), name, "a single value (a list belongs in features.lists)")
        return text.fill_null("")

    def _joined(self, text: pl.Series) -> str:
        joined = values.joined(text)
        plain = as_in_csv(joined) if self._respell else joined
        self._findings.respelled |= plain != joined
        return plain

    def _keys(self, name: str, text: pl.Series) -> pl.Series:
        keys = fingerprints(self._joined(text), salt_of(name))[: len(text)]
        if (keys == missing_key(name)).any():
            self._findings.missing.add(name)
        return pl.Series(keys)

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


def missing_key(name: str) -> np.uint64:
    key: np.uint64 = fingerprints("", salt_of(name))[0]
    return key


def as_lists(tokens: pl.Series, sizes: np.ndarray) -> pl.Series:
    """Cut a flat column into consecutive lists, none of them empty."""
    owners = pl.Series("owner", np.arange(len(sizes)).repeat(sizes)).set_sorted()
    return owners.to_frame().with_columns(token=tokens).group_by("owner", maintain_order=True).agg("token")["token"]


def numbered_batches(
    file: LogFile, names: Sequence[str] | None, keep_empty: bool = False
) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """Batches, and each row's number in the file. A CSV's blank lines are no rows; nor, unless kept, is `,,,`."""
    start = 0
    for batch in file.batches(names):
        numbers = pl.int_range(start, start := start + len(batch), eager=True)
        if file.format == "csv" and len(file.own_columns) > 1 and batch[:, 1].null_count():
            blank = pl.all_horizontal(pl.nth(range(len(file.own_columns))).str.strip_chars().fill_null("") == "")
            filled = ~batch.select(blank).to_series()
            if keep_empty and not filled.all():
                filled = filled | ~numbers.is_in(file.blank_rows.implode())
            batch, numbers = batch.filter(filled), numbers.filter(filled)
        yield batch, numbers
