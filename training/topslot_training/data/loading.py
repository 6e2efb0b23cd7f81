"""From files to a `Log`. Rows that are plainly no evidence are left out on the way, and counted."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from topslot.features.schema import Feature, Schema
from topslot_training.config import Config
from topslot_training.data import outliers
from topslot_training.data.features import FeatureReader
from topslot_training.data.log import Log, Source, no_rows
from topslot_training.data.outliers import Bounds
from topslot_training.data.reading.cells import Findings
from topslot_training.data.reading.files import LogFile
from topslot_training.data.repeats import Repeats, find_repeats
from topslot_training.data.rows import Carried, RowReader
from topslot_training.data.sizes import Sizes
from topslot_training.data.spill import SpillFile
from topslot_training.data.stored_rows import StoredRows
from topslot_training.data.tables import Table, read_table
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.runtime.progress import bar, say
from topslot_training.runtime.threads import ahead

ALREADY_LEARNED = "rows that the current version has already learned from"
_RESENT = ("event_key", "outcome", "conversion_time", "value")
_SECONDS_AN_HOUR = 3600


@dataclass(frozen=True)
class Learned:
    """Tells the rows that a version has learned from: by their time, or else by their request."""

    until: float | None
    requests: pl.Series

    def holds(self, rows: pl.DataFrame) -> pl.Series | None:
        if self.until is not None and "time" in rows:
            return rows["time"] <= self.until
        return rows["request"].is_in(self.requests.implode()) if "request" in rows else None


def read_log(
    files: Sequence[LogFile],
    config: Config,
    group: ProcessGroup = ALONE,
    *,
    schema: Schema | None = None,
    supplied: Collection[str] = (),
    amend: Mapping[str, Callable[[Table], Table]] | None = None,
    top: int = 1,
    learned: Learned | None = None,
    carried: Sequence[Carried] = (),
    sizes: Sizes | None = None,
) -> Log:
    """With a version's `schema`, features are read as that version read them; else as the config declares them.

    `supplied` features may be left missing, for a version's tables to fill in. `amend` changes the table of each name
    once it is read. A `top` of 0 says that positions count from 0 even if these files have no such row.
    """
    features = schema.features if schema else config.features.declared()
    respell = {f.name for f in features if f.respell}
    while True:
        reader = _reader(config, features, respell, supplied, amend or {}, carried)
        spill, tally, resent = _spill(files, reader, group, learned)
        findings = _agreed(reader.findings, group)
        if not (mixed_spellings := (findings.respelled & findings.verbatim) - respell):
            break
        respell |= mixed_spellings  # a CSV and a typed file spell one column differently, so both are read as the CSV
    widths = reader.feature_reader.widths
    features = [
        f.model_copy(update={"width": f.width or widths.get(f.name), "respell": f.name in respell | findings.respelled})
        for f in features
    ]
    source = Source(files, config, features, reader.tables, findings, resent)
    if not (count := int(tally["rows"].sum())):
        raise no_rows(source)
    hashes = (spill.read(batch, ["draw"])["draw"] for batch in spill.sizes)
    repeats = find_repeats(hashes, count, len(spill.sizes), group)
    bounds, strays = _bounds(tally, config, top, findings)
    kept_repeat = _kept_repeat(repeats, config, count, findings)
    stored = StoredRows(spill, spill.read(0).schema, repeats, kept_repeat, bounds if strays else None, bounds.top)
    row_bytes = group.total(spill.bytes) / count
    log = Log.of(
        source, stored, group, (sizes or Sizes()).for_rows_of(row_bytes), count - repeats.count * (not kept_repeat)
    )
    for what, number in findings.counts.items():
        say(f"{number:,} {what}")
    for example in findings.skipped_examples:
        say(f"the first bad row: {example}")
    return log


def _reader(
    config: Config,
    features: Sequence[Feature],
    respell: Collection[str],
    supplied: Collection[str],
    amend: Mapping[str, Callable[[Table], Table]],
    carried: Sequence[Carried],
) -> RowReader:
    findings, feature_reader = Findings(), FeatureReader()
    tables = []
    for name, source in config.tables.items():
        table = read_table(name, source, features, config.reading, findings, feature_reader, respell)
        tables.append(amend[name](table) if name in amend else table)
    supplied = {*supplied, *(name for table in tables for name in table.schema.features)}
    return RowReader(
        config.columns, features, config.reading, respell, supplied, tables, carried, findings, feature_reader
    )


def _spill(
    files: Sequence[LogFile], reader: RowReader, group: ProcessGroup, learned: Learned | None
) -> tuple[SpillFile, pl.DataFrame, pl.DataFrame]:
    """This rank's new rows; all ranks' count of them by position and hour; and the clicks among the others."""
    spill, tallies, resent = SpillFile(), [], []
    for rows in ahead(_own_batches(files, reader, group)):
        old = learned.holds(rows) if learned else None
        clicked = rows.clear() if old is None or "event_key" not in rows else rows.filter(old & (rows["label"] > 0))
        resent.append(clicked.select(pl.selectors.by_name(_RESENT, require_all=False)))
        if old is not None and old.any():
            reader.findings.counts[ALREADY_LEARNED] += int(old.sum())
            rows = rows.filter(~old)
        hour = (pl.col("time") // _SECONDS_AN_HOUR).cast(pl.Int64) if "time" in rows else pl.lit(0, pl.Int64)
        sums = {"rows": pl.len().cast(pl.Int64), "views": pl.col("weight").cast(pl.Float64).sum()}
        tallies.append(rows.with_columns(hour=hour).group_by("position", "hour").agg(**sums))
        if len(tallies) > 64:
            tallies = [pl.concat(tallies).group_by("position", "hour").sum()]
        own = rows.drop(carried.alias for carried in reader.carried)
        spill.append(len(spill.sizes), rows.with_columns(draw=own.hash_rows()))
    return spill, group.all_gather(pl.concat(tallies)), group.all_gather(pl.concat(resent))


def _own_batches(files: Sequence[LogFile], reader: RowReader, group: ProcessGroup) -> Iterator[pl.DataFrame]:
    """Ranks take whole files, or their share of each batch where there are too few files to go round."""
    by_file = len(files) >= group.size
    if not group.leads:  # the leader has counted the tables' rows, and any file that all ranks read
        reader.findings.counts.clear()
        reader = reader if by_file else replace(reader, findings=Findings())
    with bar("reading") as progress:
        for file in files[group.rank :: group.size] if by_file else files:
            for rows in reader.read(file):
                progress.update(len(rows))
                yield rows if by_file else group.shard(rows)


def _agreed(findings: Findings, group: ProcessGroup) -> Findings:
    mine = json.dumps([findings.counts, sorted(findings.respelled), sorted(findings.verbatim)]).encode()
    findings.counts = Counter()
    for counts, respelled, verbatim in map(json.loads, group.all_gather_bytes(mine)):
        findings.counts.update(counts)
        findings.respelled.update(respelled)
        findings.verbatim.update(verbatim)
    return findings


def _bounds(tally: pl.DataFrame, config: Config, top: int, findings: Findings) -> tuple[Bounds, bool]:
    """And whether any row lies outside them."""
    positions, by_hour = tally["position"].to_numpy(), tally.group_by("hour").agg(pl.col("rows").sum()).sort("hour")
    if config.reading.top_position is not None:
        top = min(top, config.reading.top_position)
    elif top:
        top = outliers.top_position(np.bincount(positions, tally["views"]).astype(float), config.columns.position)
    last = outliers.last_position(np.bincount(positions, tally["rows"]).astype(np.int64))
    bounds = Bounds(top, last, *outliers.time_bounds(by_hour["hour"].to_numpy(), by_hour["rows"].to_numpy()))
    middles = tally.with_columns(time=(pl.col("hour") + 0.5) * _SECONDS_AN_HOUR)
    strays = middles.filter(~bounds.hold(timed=True)).sort("position", "hour")
    misplaced = ~pl.col("position").is_between(top, last)
    if len(found := strays.filter(misplaced)):
        what = f"rows left out for a position far from all others, such as {found['position'][0]}"
        findings.counts[what] += int(found["rows"].sum())
    if len(found := strays.filter(~misplaced)):
        day = datetime.fromtimestamp(np.clip(found["time"][0], -6e10, 2e11), UTC)
        what = f"rows left out for a time far from all others, such as {day:%Y-%m-%d}"
        findings.counts[what] += int(found["rows"].sum())
    return bounds, bool(len(strays))


def _kept_repeat(repeats: Repeats, config: Config, rows: int, findings: Findings) -> int:
    """Rows alike are one impression twice if they name its request, and its position or its ad and time.

    Else they may be two ads of one page that the config does not tell apart.
    """
    columns = config.columns
    if columns.request and (columns.position or (columns.time and columns.ad)):
        if repeats.count:
            findings.counts["rows left out as exact repeats of a request's row"] += repeats.count
        return 0
    if repeats.copies > 1:
        findings.counts[f"rows left out because every row is in the log {repeats.copies} times"] += (
            rows - rows // repeats.copies
        )
    return repeats.copies
