"""A file's batches as checked rows under fixed names.

A row holds `label` (clicks per impression) and `weight` (impressions), whichever of `position`,
`time`, `request`, `ad`, `query`, `segment`, `randomized`, `outcome` and `propensity` the log has,
and each feature under `feature_column(name)`: ids as their fingerprints, numbers as they are.
"""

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
from topslot_training.config import Columns, Reading
from topslot_training.logs import values
from topslot_training.logs.files import LogFile

FEATURE_TYPES = {"categorical": pl.UInt64(), "numeric": pl.Float64(), "list": pl.List(pl.UInt64)}
_ROUNDED_ID = r"^\d[.,]\d{1,5}E\+1[1-9]$"


def feature_column(name: str) -> str:
    return f"feature:{name}"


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


@dataclass
class RowReader:
    columns: Columns
    features: Sequence[Feature]
    reading: Reading
    respell: bool = False
    extras: Sequence[Feature] = ()
    """Features that only another version needs. Their bad values read as missing, and stop nothing."""
    findings: Findings = field(default_factory=Findings)

    def read(self, file: LogFile) -> Iterator[pl.DataFrame]:
        names = [name for name in self.columns.model_dump().values() if name] + [
            f.name for f in (*self.features, *self.extras)
        ]
        for batch, numbers in numbered_batches(file, list(dict.fromkeys(names))):
            reader = BatchReader(file, batch, self.findings, self.respell)
            rows = {feature_column(f.name): reader.feature(f) for f in self.features}
            rows |= self._labels(reader) | self._parts(reader, rows)
            lenient = BatchReader(file, batch, Findings(), self.respell)
            rows |= {feature_column(f.name): lenient.feature(f) for f in self.extras}
            yield reader.settle(pl.DataFrame(rows), numbers, self.reading.skip_bad_rows).filter(pl.col("weight") > 0)

    def _labels(self, reader: BatchReader) -> dict[str, pl.Series]:
        columns = self.columns
        if columns.impressions:
            views = reader.whole_number(columns.impressions, 0, np.inf, "a count")
            clicks = reader.whole_number(columns.click, 0, views, f"a count no larger than `{columns.impressions}`")
        else:
            clicks = reader.whole_number(columns.click, 0, 1, "0 or 1 (counts need columns.impressions)")
            views = pl.ones(len(clicks), eager=True)
        stands_for = reader.number(columns.weight) if columns.weight else pl.ones(len(clicks), eager=True)
        if columns.weight:
            reader.demand(stands_for.is_between(0, 1e12), columns.weight, "a weight of 0 or more")
        if weightless := int((views * stands_for == 0).sum()):
            self.findings.counts["rows with no weight or impressions"] += weightless
        rows = {"label": clicks / views, "weight": views * stands_for}
        if columns.weight:
            rows["stands_for"] = stands_for
        rows |= self._outcome(reader, clicks, views)
        return {name: column.cast(pl.Float32) for name, column in rows.items()}

    def _outcome(self, reader: BatchReader, clicks: pl.Series, views: pl.Series) -> dict[str, pl.Series]:
        """Conversions per click, or the grade; 0 where there was no click."""
        columns, unclicked = self.columns, clicks == 0
        if columns.grade:
            outcome = reader.number(columns.grade)
            reader.demand(unclicked | outcome.is_finite(), columns.grade, "a number on every clicked row")
        elif columns.conversion:
            count = reader.number(columns.conversion)
            good = (count >= 0) & (count <= views) & (count == count.round())
            expected = "0 or 1 on every clicked row (a rating belongs in columns.grade)"
            reader.demand(good | (unclicked & count.is_null()), columns.conversion, expected)
            if stray := int((count - clicks).clip(0).filter(good.fill_null(False)).sum()):
                self.findings.counts["conversions without a click"] += stray
            outcome = (count / clicks).clip(0, 1)
        else:
            return {}
        rows = {"outcome": outcome.zip_with(~unclicked.fill_null(True), pl.Series([0.0]))}
        if columns.propensity:
            chance = reader.number(columns.propensity)
            reader.demand(unclicked | ((chance > 0) & (chance <= 1)), columns.propensity, "a probability above 0")
            rows["propensity"] = chance.fill_null(1)
        return rows

    def _parts(self, reader: BatchReader, features: dict[str, pl.Series]) -> dict[str, pl.Series]:
        columns, rows = self.columns, {}
        if columns.position:
            rows["position"] = reader.position(columns.position, self.reading.max_position)
        if columns.time:
            rows["time"] = reader.time(columns.time)
        if columns.randomized:
            rows["randomized"] = reader.whole_number(columns.randomized, 0, 1, "true or false") > 0
        if columns.segment:
            rows["segment"] = reader.text(columns.segment)
        for part in ("request", "ad", "query"):
            if name := getattr(columns, part):
                known = features.get(feature_column(name))
                rows[part] = known if known is not None and known.dtype == pl.UInt64 else reader.key(name)
        for name in filter(None, (columns.request, columns.ad)):
            reader.refuse_rounded_ids(name)
        if columns.request:
            reader.demand(rows["request"] != missing_key(columns.request), columns.request, "a request's id")
        return rows
