"""What is wrong or odd in a log. Each finding has a count, what was counted, and examples."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from topslot_training.analysis.inspection.profile import Profile
from topslot_training.data.joins.facts import JoinFacts
from topslot_training.data.log import Log
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.spill import gather_rows, regroup
from topslot_training.runtime.threads import ahead

type Finding = dict[str, Any]
_EXAMPLES = 3
_ROWS_A_PART = 1 << 18


def finding(count: int, what: str, examples: list[str]) -> Finding:
    return {"count": count, "what": what, "examples": examples}


def mixed_columns(profiles: list[Profile]) -> list[Finding]:
    return [
        finding(p.not_numbers, f"values of `{p.name}` are text, though most are numbers", p.not_number_examples)
        for p in profiles
        if 0 < p.not_numbers < (p.rows - p.gaps) / 2
    ]


def reading_findings(log: Log, join: JoinFacts | None) -> list[Finding]:
    examples = {"bad rows skipped": log.findings.skipped_examples}
    counts = (join.summary() if join else {}) | log.findings.counts
    found = [
        finding(count, what.replace("skipped", "would stop training"), examples.get(what, []))
        for what, count in counts.items()
        if "exact repeats" not in what  # `repeats` finds these in any log, and says where they are
    ]
    columns = log.config.columns
    if columns.request and columns.position:
        slot = [columns.request, columns.position]
        found += repeats(list(log.files), log.rows, slot, "rows repeat a position of their request")
    if not log.clicks.sum():
        found.append(finding(log.rows, "rows have no click among them", []))
    return found + _quiet_spells(log)


def _quiet_spells(log: Log) -> list[Finding]:
    """Stretches with no rows that are far longer than the log's usual pauses, and longer than a day."""
    if not log.span:
        return []
    times = np.unique(log.sample["time"].to_numpy())
    pauses = np.diff(times)
    long = np.flatnonzero(pauses > max(86_400, 20 * np.median(pauses) if len(pauses) else 0))
    spells = [" to ".join(f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M}" for t in times[i : i + 2]) for i in long]
    return [finding(len(spells), "stretches of time have next to no rows", spells[:_EXAMPLES])] if spells else []


def repeats(files: list[LogFile], rows: int, names: list[str] | None, what: str) -> list[Finding]:
    """Of about this many rows, those that are alike in these columns, or in all. Their hashes are sorted on disk."""
    parts = 1 + rows // _ROWS_A_PART

    def hashed() -> Iterator[pl.DataFrame]:
        for index, file in enumerate(files):
            for batch, numbers in ahead(numbered_batches(file, names)):
                yield pl.DataFrame({"hash": values.row_hashes(batch), "row": numbers}).with_columns(file=index)

    count, first = 0, []
    frames = gather_rows(hashed(), _ROWS_A_PART // 2)
    for part in regroup(frames, lambda frame: (frame["hash"] % parts).to_numpy().astype(np.int64), parts):
        again = part.filter(~pl.col("hash").is_first_distinct())
        count += len(again)
        first += again.select("file", "row").head(_EXAMPLES).rows()
    places = [files[index].place(row) for index, row in sorted(first)[:_EXAMPLES]]
    return [finding(count, what, places)] if count else []
