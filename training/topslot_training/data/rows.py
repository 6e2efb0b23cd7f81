"""A file's batches as checked rows under fixed names.

A row holds `label` (clicks per impression) and `weight` (impressions), whichever of `position`,
`time`, `request`, `ad`, `query`, `segment`, `randomized`, `outcome` and `propensity` the log has,
and each feature under `feature_column(name)`: ids as their fingerprints, numbers as they are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot_training.config import Columns, Reading
from topslot_training.data.reading.cells import BatchReader, Findings, missing_key, numbered_batches
from topslot_training.data.reading.files import LogFile

FEATURE_TYPES = {"categorical": pl.UInt64(), "numeric": pl.Float64(), "list": pl.List(pl.UInt64)}


def feature_column(name: str) -> str:
    return f"feature:{name}"


class Carried(NamedTuple):
    """A column of the log that is no feature, and that a command wants beside the rows under the name `alias`."""

    column: str
    alias: str
    read: Callable[[BatchReader, str], pl.Series]


@dataclass
class RowReader:
    columns: Columns
    features: Sequence[Feature]
    reading: Reading
    respell: bool = False
    extras: Sequence[Feature] = ()
    """Features that only another version needs. Their bad values read as missing, and stop nothing."""
    carried: Sequence[Carried] = ()
    findings: Findings = field(default_factory=Findings)

    def read(self, file: LogFile) -> Iterator[pl.DataFrame]:
        names = [name for name in self.columns.model_dump().values() if name] + [
            f.name for f in (*self.features, *self.extras)
        ]
        names += [c.column for c in self.carried]
        for batch, numbers in numbered_batches(file, list(dict.fromkeys(names))):
            reader = BatchReader(file, batch, self.findings, self.respell)
            rows = {feature_column(f.name): reader.feature(f) for f in self.features}
            rows |= self._labels(reader) | self._parts(reader, rows)
            rows |= {c.alias: c.read(reader, c.column) for c in self.carried}
            lenient = BatchReader(file, batch, Findings(), self.respell)
            rows |= {feature_column(f.name): lenient.feature(f) for f in self.extras}
            yield reader.settle(pl.DataFrame(rows), numbers, self.reading.skip_bad_rows).filter(pl.col("weight") > 0)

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
        rows |= self._outcome(reader, clicks, views)
        return {name: column.cast(pl.Float32) for name, column in rows.items()}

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
