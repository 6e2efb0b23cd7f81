"""A file's batches as checked rows under fixed names.

| Column | Holds |
| `label`, `weight` | clicks per impression, and the impressions that the row stands for |
| `position`, `randomized` | as logged |
| `time` | Unix seconds, if the log has them |
| `request`, `ad`, `query`, `segment` | if the log has them: 64-bit keys, and the segment's text |
| `outcome`, `conversion_time`, `value`, `propensity` | if the log has them |
| `observed_until` | up to when conversions were known for the row, if that was before this log's end |
| `event_key` | what tells a later run that a conversion belongs to this row |
| `feature_column(name)` | each feature's parsed values |
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot.features.text import mixed, pair_keys, salt_of
from topslot_training.config import Columns, Reading
from topslot_training.data.features import FeatureReader
from topslot_training.data.joins.facts import KEY_COLUMN
from topslot_training.data.kinds import categorical
from topslot_training.data.parsed import TYPES, feature_column
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.tables import Table


class Carried(NamedTuple):
    """A column of the log that is no feature, and that a command wants beside the rows under the name `alias`."""

    column: str
    alias: str
    read: Callable[[BatchReader, str], pl.Series]


@dataclass(frozen=True)
class RowReader:
    """Reads files by one config, and keeps what it notices in `findings`."""

    columns: Columns
    features: Sequence[Feature]
    reading: Reading
    respell: Collection[str] = ()
    supplied: Collection[str] = ()
    """Features that a table has, so that a file need not."""
    tables: Sequence[Table] = ()
    """Those to fill them in from. Without, they are left missing."""
    carried: Sequence[Carried] = ()
    findings: Findings = field(default_factory=Findings)
    feature_reader: FeatureReader = field(default_factory=FeatureReader)

    def read(self, file: LogFile) -> Iterator[pl.DataFrame]:
        names = [name for name in self.columns.model_dump().values() if name] + [c.column for c in self.carried]
        names += [f.name for f in self.features if f.name not in self.supplied or f.name in file.columns]
        names += [KEY_COLUMN] * (KEY_COLUMN in file.columns)
        for batch, numbers in numbered_batches(file, names):
            reader = BatchReader(file, batch, self.findings, self.respell)
            columns = self.feature_reader.read_all(reader, self.features, names, len(batch))
            columns |= self._labels(reader) | self._roles(reader, columns, len(batch))
            columns |= {c.alias: c.read(reader, c.column) for c in self.carried}
            if self.columns.conversion:
                columns["event_key"] = batch[KEY_COLUMN] if KEY_COLUMN in batch else _own_key(columns)
            rows = reader.settle(pl.DataFrame(columns), numbers, self.reading.skip_bad_rows)
            yield self._filled(rows.filter(pl.col("weight") > 0))

    def _filled(self, rows: pl.DataFrame) -> pl.DataFrame:
        for table in self.tables:
            rows, absent = table.fill(rows)
            if absent:
                self.findings.counts[f"rows whose `{table.schema.key}` is not in table `{table.schema.name}`"] += absent
        return rows

    def _labels(self, reader: BatchReader) -> dict[str, pl.Series]:
        columns = self.columns
        if columns.impressions:
            views = reader.whole_number(columns.impressions, 0, np.inf, "a count")
            clicks = reader.whole_number(columns.click, 0, views, f"a count no larger than `{columns.impressions}`")
        else:
            clicks = reader.label(columns.click)
            reader.demand(clicks.is_in([0.0, 1.0]), columns.click, "0 or 1 (counts need columns.impressions)")
            views = pl.ones(len(clicks), eager=True)
        stands_for = reader.number(columns.weight) if columns.weight else pl.ones(len(clicks), eager=True)
        if columns.weight:
            reader.demand(stands_for.is_between(0, 1e12), columns.weight, "a weight of 0 or more")
        if weightless := int((views * stands_for == 0).sum()):
            self.findings.counts["rows with no weight or impressions"] += weightless
        rows = {"label": clicks / views, "weight": views * stands_for}
        if columns.weight:
            rows["stands_for"] = stands_for
        rows = {name: column.cast(pl.Float32) for name, column in (rows | self._outcome(reader, clicks, views)).items()}
        return rows | (self._order(reader, rows["outcome"] > 0) if columns.conversion else {})

    def _outcome(self, reader: BatchReader, clicks: pl.Series, views: pl.Series) -> dict[str, pl.Series]:
        """Conversions per click, or the grade; 0 where there was no click."""
        columns, unclicked = self.columns, clicks == 0
        if columns.grade:
            outcome = reader.number(columns.grade)
            reader.demand(unclicked | outcome.is_finite(), columns.grade, "a number on every clicked row")
        elif columns.conversion:
            count = reader.label(columns.conversion)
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
            propensity = reader.number(columns.propensity)
            good = unclicked | ((propensity > 0) & (propensity <= 1))
            reader.demand(good, columns.propensity, "a probability above 0")
            rows["propensity"] = propensity.fill_null(1)
        return rows

    def _order(self, reader: BatchReader, converted: pl.Series) -> dict[str, pl.Series]:
        """When each conversion came and what it was worth. They are null where there is none, and where unknown."""
        columns, rows = self.columns, {}
        if columns.conversion_time:
            rows["conversion_time"] = reader.time(columns.conversion_time, optional=True)
        if columns.time:
            rows["observed_until"] = pl.repeat(None, len(converted), dtype=pl.Float64, eager=True)
        if columns.value:
            rows["value"] = value = reader.number(columns.value)
            reader.demand(value.is_between(0, 1e15).fill_null(True) | ~converted, columns.value, "a value of 0 or more")
        return {name: column.set(~converted.fill_null(False), None) for name, column in rows.items()}

    def _roles(self, reader: BatchReader, features: dict[str, pl.Series], size: int) -> dict[str, pl.Series]:
        columns = self.columns
        rows = {"position": pl.ones(size, pl.Int16, eager=True), "randomized": pl.repeat(False, size, eager=True)}
        if columns.position:
            rows["position"] = reader.position(columns.position, self.reading.max_position)
        if columns.time:
            rows["time"] = reader.time(columns.time)
        if columns.randomized:
            rows["randomized"] = reader.whole_number(columns.randomized, 0, 1, "true or false") > 0
        if columns.segment:
            rows["segment"] = reader.text(columns.segment)
        for role in ("request", "ad", "query"):
            if name := getattr(columns, role):
                hashes = features.get(feature_column(name))
                if hashes is None or hashes.dtype != TYPES["id"]:
                    hashes = categorical.parse(reader.text(name))
                rows[role] = pl.Series(mixed(hashes.to_numpy(), salt_of(name)))
                if role == "request":
                    reader.demand(hashes != 0, name, "a request's id")
        for name in filter(None, (columns.request, columns.ad)):
            reader.refuse_rounded_ids(name)
        return rows


def _own_key(columns: dict[str, pl.Series]) -> pl.Series:
    """The same when a row is sent again with its conversion, in any later release."""
    ids = [column.to_numpy() for column in columns.values() if column.dtype == TYPES["id"]]
    numbers = [
        columns[name].cast(pl.Float64).to_numpy().view(np.uint64) for name in ("position", "time") if name in columns
    ]
    return pl.Series(reduce(lambda key, more: mixed(pair_keys(key, more)), [*numbers, *ids]))
