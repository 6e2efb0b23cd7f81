"""A whole log, read once: its totals, a uniform sample, and its rows in parts that follow time."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.features.schema import Feature
from topslot.types import Floats
from topslot_training.config import Config
from topslot_training.data.reading.files import LogFile
from topslot_training.data.rows import Carried, RowReader
from topslot_training.data.spill import SpillFile
from topslot_training.data.timeline import Timeline
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.runtime.progress import bar, say
from topslot_training.runtime.randomness import stream
from topslot_training.runtime.threads import ahead

PART_ROWS = 200_000
SAMPLE_ROWS = 100_000
_FEWEST_PARTS = 16
_HELD_OUT_SHARE = 0.1
_FEWEST_TO_HOLD_OUT = 50


class Log:
    """Under torchrun each rank reads its share of the files, and all agree on everything here.

    The last part is held out: the latest rows, or random requests where the log has no time.
    """

    def __init__(
        self,
        files: Sequence[LogFile],
        config: Config,
        group: ProcessGroup = ALONE,
        features: Sequence[Feature] | None = None,
        respell: bool = False,
        after: float | None = None,
        extras: Sequence[Feature] = (),
        top: int = 1,
        carried: Sequence[Carried] = (),
    ) -> None:
        """`features` default to the config's. Rows up to the time `after` are left out. `top` may be set to 0."""
        self.files, self.config, self.group = list(files), config, group
        features = config.features.declared() if features is None else features
        reader = RowReader(config.columns, features, config.reading, respell, extras, carried)
        self.findings = reader.findings
        self.sample = self._totals = pl.DataFrame()
        self._unordered = SpillFile(map(self._note, ahead(self._read(reader, after))))
        self._agree()
        totals = self._totals
        self.rows = int(totals["rows"].sum())
        if not self.rows:
            counts = "".join(f"; {count:,} {what}" for what, count in self.findings.counts.items())
            name = files[0].path if len(files) == 1 and after is None else "the log"
            raise LogError(f"{name} has no rows to use{counts}")
        self.top = min(top, int(totals["position"].to_numpy().min()))
        """The number that the log gives its top slot."""
        slots = totals["position"].to_numpy() - self.top
        self.views: Floats = np.bincount(slots, totals["views"].to_numpy()).astype(float)
        self.clicks: Floats = np.bincount(slots, totals["clicks"].to_numpy()).astype(float)
        self.sample = self._from_one(self.sample)
        self.span = (totals["first"].to_numpy().min(), totals["last"].to_numpy().max()) if config.columns.time else None
        for what, count in self.findings.counts.items():
            say(f"{count:,} {what}")
        for example in self.findings.skipped_examples:
            say(f"the first bad row: {example}")

    def _read(self, reader: RowReader, after: float | None) -> Iterator[pl.DataFrame]:
        """Ranks take whole files, or batches in turn where there are too few files to go round."""
        group, by_file = self.group, len(self.files) >= self.group.size
        random = stream("draws", group.rank)
        with bar("reading") as progress:
            for file in self.files[group.rank :: group.size] if by_file else self.files:
                for rows in reader.read(file):
                    progress.update(len(rows))
                    if after is not None and (old := int((rows["time"] <= after).sum())):
                        self.findings.counts["rows that the current version has already learned from"] += old
                        rows = rows.filter(pl.col("time") > after)
                    rows = rows if by_file else group.shard(rows)
                    draws = random.integers(0, 2**64, len(rows), np.uint64)
                    defaults = {"position": pl.lit(1, pl.Int16), "randomized": pl.lit(False), "request": pl.lit(draws)}
                    yield rows.with_columns(draw=draws, **{k: v for k, v in defaults.items() if k not in rows})
        if not by_file and not group.leads:  # the leader has counted the same rows
            self.findings.counts.clear()

    def _note(self, rows: pl.DataFrame) -> pl.DataFrame:
        weight, time = pl.col("weight").cast(pl.Float64), pl.col("time") if "time" in rows else pl.lit(0.0)
        totals = rows.group_by("position").agg(
            rows=pl.len().cast(pl.Int64),
            views=weight.sum(),
            clicks=(weight * pl.col("label")).sum(),
            first=time.min(),
            last=time.max(),
        )
        self._totals = _add_up([self._totals, totals])
        full = len(self.sample) >= SAMPLE_ROWS
        rivals = rows.filter(pl.col("draw") < self.sample["draw"].max()) if full else rows
        self.sample = pl.concat([self.sample, rivals], how="diagonal")
        if len(self.sample) > 1.5 * SAMPLE_ROWS:
            self.sample = self.sample.bottom_k(SAMPLE_ROWS, by="draw")
        return rows.drop("draw")

    def _agree(self) -> None:
        group, findings = self.group, self.findings
        self._totals = _add_up([group.all_gather(self._totals)])
        self.sample = group.all_gather(self.sample.bottom_k(SAMPLE_ROWS, by="draw")).sort("draw").head(SAMPLE_ROWS)
        mine = json.dumps([findings.counts, sorted(findings.missing), sorted(findings.respelled)]).encode()
        findings.counts = Counter()
        for counts, missing, respelled in map(json.loads, group.all_gather_bytes(mine)):
            findings.counts.update(counts)
            findings.missing.update(missing)
            findings.respelled.update(respelled)

    def _from_one(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.top else rows.with_columns(pl.col("position") + 1)

    def require_clicks(self) -> None:
        if not 0 < self.clicks.sum() < self.views.sum():
            fault = "every row is a click" if self.clicks.sum() else "it has no clicks"
            raise LogError(f"nothing can be learned from this log: {fault} in column `{self.config.columns.click}`")

    def batches(self) -> Iterator[pl.DataFrame]:
        """This rank's rows in the order of the files, with positions counted from 1."""
        return map(self._from_one, self._unordered)

    @property
    def part_count(self) -> int:
        """Not counting the held-out part."""
        return min(max(_FEWEST_PARTS, -(-self.rows // PART_ROWS)), -(-self.rows // _FEWEST_TO_HOLD_OUT))

    def part(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        """Every rank's rows of one part. Index `part_count` is the held-out part."""
        rows = self.group.all_gather(self._timeline.part(index, columns))
        return self._from_one(rows) if "position" in rows else rows

    @cached_property
    def _timeline(self) -> Timeline:
        held_out = min(_HELD_OUT_SHARE, PART_ROWS / self.rows)
        shares = np.arange(1, self.part_count + 1) / self.part_count * (1 - held_out)
        if self.rows * held_out < _FEWEST_TO_HOLD_OUT:
            shares[-1] = 1
        timeline = Timeline(self._unordered, self.sample, shares, self.group, bool(self.config.columns.request))
        if self.group.all_reduce(np.array([timeline.held_out_rows]))[0] == self.rows:
            raise LogError(f"column `{self.config.columns.request}` does not tell requests apart: it hardly varies")
        return timeline

    def matured(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without the rows whose conversion window is still open, converted yet or not."""
        hours = self.config.conversion.window_hours
        return rows.filter(pl.col("time") <= self.span[1] - 3600 * hours) if hours and self.span else rows

    def latest(self, rows: int, columns: list[str] | None = None) -> pl.DataFrame:
        """The last training parts: as many as fit in about this many rows, and at least one."""
        count = int(np.clip(rows * self.part_count / self.rows, 1, self.part_count))
        indexes = range(self.part_count - count, self.part_count)
        return pl.concat([self.part(index, columns) for index in indexes], rechunk=True)


def _add_up(totals: list[pl.DataFrame]) -> pl.DataFrame:
    sums = pl.col("rows", "views", "clicks").sum(), pl.col("first").min(), pl.col("last").max()
    return pl.concat(totals, how="diagonal").group_by("position").agg(*sums).sort("position")
