"""A whole log, read once: its totals, a uniform sample, and its rows in parts that follow time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.features.schema import Feature
from topslot.types import Floats
from topslot_training.config import Config
from topslot_training.data.parsed import feature_column, is_missing
from topslot_training.data.reading.cells import Findings
from topslot_training.data.reading.files import LogFile
from topslot_training.data.sizes import Sizes
from topslot_training.data.stored_rows import StoredRows
from topslot_training.data.tables import Table
from topslot_training.data.timeline import Timeline
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.runtime.threads import ahead

_FEWEST_PARTS = 16  # a row sees the effects as they stood before its part: more parts are fresher, and cost refits
_HELD_OUT_SHARE = 0.1
_FEWEST_TO_HOLD_OUT = 50


@dataclass(frozen=True)
class Source:
    """What a log was read from, and what reading it found."""

    files: Sequence[LogFile]
    config: Config
    features: Sequence[Feature]
    """With what is known of their widths and spelling."""
    tables: Sequence[Table]
    findings: Findings
    resent: pl.DataFrame
    """The clicks among the rows that were passed over as already learned: they may bring late conversions."""


@dataclass(frozen=True)
class Log:
    """Under torchrun each rank holds its share of the rows, and all agree on everything here.

    The last part is held out: the latest rows, or random requests where the log has no time.
    """

    source: Source
    stored: StoredRows
    group: ProcessGroup
    sizes: Sizes
    rows: int
    views: Floats
    """[slot]"""
    clicks: Floats
    span: tuple[float, float] | None
    sample: pl.DataFrame
    missing: frozenset[str]
    """The features that have a gap."""

    @classmethod
    def of(cls, source: Source, stored: StoredRows, group: ProcessGroup, sizes: Sizes, about: int) -> Self:
        """Goes through the stored rows, of which all ranks have `about` this many."""
        share = min(1.0, 1.2 * sizes.sample / max(about, 1))
        drawn = pl.col("draw") <= min(int(share * 2.0**64), 2**64 - 1)
        totals, sample, gaps = [], [], np.zeros(len(source.features))
        for rows in ahead(stored.batches()):
            totals.append(_totals(rows))
            sample.append(rows.filter(drawn))
            gaps += [is_missing(rows[feature_column(f.name)]).any() for f in source.features]
        total = group.all_gather(pl.concat(totals)).sort(pl.all())
        if not len(total):
            raise no_rows(source)
        views, clicks = (np.bincount(total["position"] - 1, total[name]).astype(float) for name in ("views", "clicks"))
        span = (total["first"].to_numpy().min(), total["last"].to_numpy().max()) if source.config.columns.time else None
        missing = frozenset(f.name for f, gap in zip(source.features, group.all_reduce(gaps), strict=True) if gap)
        drawn_rows = group.all_gather(pl.concat(sample)).sort("draw").head(sizes.sample).rechunk()
        return cls(source, stored, group, sizes, int(total["rows"].sum()), views, clicks, span, drawn_rows, missing)

    def after(self, earlier: pl.DataFrame) -> Log:
        """With some older rows before its own, marked as `replayed`."""
        both = pl.concat([self.sample.clear(), earlier.with_columns(replayed=True)], how="diagonal_relaxed")
        stored = replace(self.stored, earlier=self.group.shard(both.select(self.sample.columns)))
        return Log.of(self.source, stored, self.group, self.sizes, self.rows + len(earlier))

    def reweighted(self, reweigh: Callable[[pl.DataFrame], pl.DataFrame]) -> Log:
        """With `reweigh` applied to its rows whenever they are read, after any that it has already."""
        first = self.stored.reweigh or (lambda rows: rows)
        stored = replace(self.stored, reweigh=lambda rows: reweigh(first(rows)))
        return Log.of(self.source, stored, self.group, self.sizes, self.rows)

    @property
    def config(self) -> Config:
        return self.source.config

    @property
    def files(self) -> Sequence[LogFile]:
        return self.source.files

    @property
    def findings(self) -> Findings:
        return self.source.findings

    @property
    def top(self) -> int:
        """The number that the files give their top slot."""
        return self.stored.top

    @property
    def click_rate(self) -> float:
        return float(self.clicks.sum() / self.views.sum())

    @property
    def raw_ctrs(self) -> Floats:
        """[slot], with 0 for one that has no rows."""
        return self.clicks / np.maximum(self.views, 1e-300)

    @property
    def mean_weight(self) -> float:
        return float(self.views.sum() / self.rows)

    def batches(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """This rank's rows in the order of the files."""
        return ahead(self.stored.batches(columns))

    def own(self, *columns: str) -> list[str]:
        """Those of these columns that the rows have."""
        return [name for name in columns if name in self.sample]

    @property
    def part_count(self) -> int:
        """Not counting the held-out part."""
        return min(max(_FEWEST_PARTS, -(-self.rows // self.sizes.part)), -(-self.rows // _FEWEST_TO_HOLD_OUT))

    def part(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        """Every rank's rows of one part, oldest first. Index `part_count` is the held-out part."""
        return self._timeline.part(index, columns)

    def shard(self, index: int) -> tuple[pl.DataFrame, int]:
        """This rank's even share of one part, and the number of rows in all ranks' shares."""
        return self._timeline.shard(index)

    def parts(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """All of them, the held-out one last."""
        return (self.part(index, columns) for index in range(self.part_count + 1))

    def latest(self, rows: int) -> pl.DataFrame:
        """The last training parts: as many as fit in about this many rows, and at least one."""
        count = int(np.clip(rows * self.part_count / self.rows, 1, self.part_count))
        indexes = range(self.part_count - count, self.part_count)
        return pl.concat([self.part(index) for index in indexes], rechunk=True)

    def tail(self, rows: int, columns: list[str] | None = None) -> pl.DataFrame:
        """The very last rows, held-out ones included."""
        parts = [self.part(self.part_count, columns)]
        while sum(map(len, parts)) < rows and len(parts) <= self.part_count:
            parts.append(self.part(self.part_count - len(parts), columns))
        return pl.concat(parts[::-1]).tail(rows).rechunk()

    @cached_property
    def _timeline(self) -> Timeline:
        held_out = min(_HELD_OUT_SHARE, self.sizes.part / self.rows)
        shares = np.arange(1, self.part_count + 1) / self.part_count * (1 - held_out)
        if self.rows * held_out < _FEWEST_TO_HOLD_OUT:
            shares[-1] = 1
        timeline = Timeline.of(self.stored, self.sample, shares, self.group, bool(self.config.columns.request))
        if timeline.held_out_rows == self.rows:
            raise LogError(f"column `{self.config.columns.request}` does not tell requests apart: it hardly varies")
        return timeline


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    weight, time = pl.col("weight").cast(pl.Float64), pl.col("time") if "time" in rows else pl.lit(0.0)
    sums = {"rows": pl.len().cast(pl.Int64), "views": weight.sum(), "clicks": (weight * pl.col("label")).sum()}
    return rows.group_by("position").agg(**sums, first=time.min(), last=time.max())


def no_rows(source: Source) -> LogError:
    counts = "".join(f"; {count:,} {what}" for what, count in source.findings.counts.items())
    counts += "".join(f"; the first bad row: {example}" for example in source.findings.skipped_examples[:1])
    return LogError(f"{source.files[0].path if len(source.files) == 1 else 'the log'} has no rows to use{counts}")


def require_clicks(log: Log) -> None:
    if not 0 < log.clicks.sum() < log.views.sum():
        fault = "every row is a click" if log.clicks.sum() else "it has no clicks"
        raise LogError(f"nothing can be learned from this log: {fault} in column `{log.config.columns.click}`")
