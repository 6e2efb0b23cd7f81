"""Audits a log, and writes a config that trains as it is."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from topslot.errors import ConfigError, LogError
from topslot_training.analysis.inspection.guessing import Guess, guess_columns
from topslot_training.analysis.inspection.profile import Profile, profile_columns
from topslot_training.config import Config, load_config
from topslot_training.data.leaks import find_leaks
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log
from topslot_training.data.parsed import feature_column
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile, Sources, find_files
from topslot_training.data.spill import regroup

Finding = dict[str, Any]
_EXAMPLES = 3


def inspect(
    logs: Sources, config: str | Path | Config | None = None, write_config: str | Path | None = None
) -> dict[str, Any]:
    """Columns' parts come from `config`, or else are guessed."""
    if write_config and config:
        raise ConfigError("give --config or --write-config, not both")
    files = find_files(logs)
    profiles = profile_columns(files)
    guess = (
        _as_guess(load_config(config))
        if config
        else guess_columns(profiles, set.intersection(*(set(f.columns) for f in files)))
    )
    result = {"files": [f.path for f in files], "rows": max(p.rows for p in profiles.values()), "clicks": None}
    result |= {"time_span": None, "positions": []}
    findings = _column_findings(profiles) + _repeats(files, None, "rows repeat an earlier row exactly")
    if "click" in guess.parts:
        chosen = load_config(config) if config else guess.config()
        log = read_log(files, chosen.changed("reading", skip_bad_rows=True))
        result |= _totals(log)
        findings += _log_findings(log, guess, profiles)
        guess.context = guess.context if config else _shared_by_requests(log, guess)
    elif write_config:
        raise LogError(
            f"no column looks like the click, among {list(profiles)}: rename it `click`, or write the config by hand"
        )
    else:
        findings.append(_finding(1, "no column looks like the click: name it with --config", []))
    if write_config:
        _write_new(Path(write_config), guess.toml())
    columns = [
        {"name": name, "part": _part(guess, name), "distinct": p.distinct, "gaps": p.gaps, "examples": p.examples}
        for name, p in profiles.items()
    ]
    return result | {"columns": columns, "findings": findings}


def _write_new(path: Path, text: str) -> None:
    if path.exists() and path.read_bytes() not in (b"", text.encode()):
        raise ConfigError(f"{path} exists, and may hold your changes: choose another name")
    path.write_text(text, "utf-8")


def _as_guess(config: Config) -> Guess:
    kinds = {f.name: f.kind for f in config.features.declared()}
    return Guess(config.columns.model_dump(exclude_none=True), kinds, {}, config.features.context)


def _part(guess: Guess, name: str) -> str:
    parts = [part for part, column in guess.parts.items() if column == name]
    feature = [guess.kinds[name] + " in the context" * (name in guess.context)] if name in guess.kinds else []
    return ", ".join(parts + feature) or f"left out: {guess.left_out.get(name, 'not in the config')}"


def _finding(count: int, what: str, examples: list[str]) -> Finding:
    return {"count": count, "what": what, "examples": examples}


def _totals(log: Log) -> dict[str, Any]:
    slots = zip(log.views.tolist(), log.clicks.tolist(), strict=True)
    return {
        "clicks": float(log.clicks.sum()),
        "time_span": log.span and [datetime.fromtimestamp(end, UTC).isoformat(timespec="seconds") for end in log.span],
        "positions": [{"position": k, "impressions": round(n), "ctr": c / n} for k, (n, c) in enumerate(slots, 1) if n],
    }


def _column_findings(profiles: dict[str, Profile]) -> list[Finding]:
    return [
        _finding(p.not_numbers, f"values of `{name}` are text, though most are numbers", p.not_number_examples)
        for name, p in profiles.items()
        if 0 < p.not_numbers < (p.rows - p.gaps) / 2 and not p.lists
    ]


def _log_findings(log: Log, guess: Guess, profiles: dict[str, Profile]) -> list[Finding]:
    """Leaking features are taken out of `guess`."""
    examples = {"bad rows skipped": log.findings.skipped_examples}
    findings = [
        _finding(count, what.replace("skipped", "would stop training"), examples.get(what, []))
        for what, count in log.findings.counts.items()
    ]
    for name, fault in find_leaks(log).items():
        guess.drop(name, fault)
        findings.append(_finding(1, f"feature `{name}` is a leak: {fault}", profiles[name].examples))
    columns = log.config.columns
    if columns.request and columns.position:
        findings += _repeats(
            list(log.files), [columns.request, columns.position], "rows repeat a position of their request"
        )
    if not log.clicks.sum():
        findings.append(_finding(log.rows, "rows have no click among them", []))
    return findings + _quiet_spells(log)


def _quiet_spells(log: Log) -> list[Finding]:
    """Stretches with no rows that are far longer than the log's usual pauses, and longer than a day."""
    if not log.span:
        return []
    times = np.unique(log.sample["time"].to_numpy())
    pauses = np.diff(times)
    long = np.flatnonzero(pauses > max(86_400, 20 * np.median(pauses) if len(pauses) else 0))
    spells = [" to ".join(f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M}" for t in times[i : i + 2]) for i in long]
    return [_finding(len(spells), "stretches of time have next to no rows", spells[:_EXAMPLES])] if spells else []


def _shared_by_requests(log: Log, guess: Guess) -> list[str]:
    """Features that never differ within a request; without request ids, just the query."""
    names = [name for name in guess.kinds if name != guess.parts.get("ad")]
    rows = next(log.batches())
    if "request" not in guess.parts or rows["request"].n_unique() == len(rows):
        return [name for name in names if name == guess.parts.get("query")]
    requests = rows["request"].n_unique()
    return [name for name in names if rows.select("request", feature_column(name)).n_unique() == requests]


def _repeats(files: list[LogFile], names: list[str] | None, what: str) -> list[Finding]:
    """Rows that are alike in these columns, or in all. Their hashes are sorted out on disk."""
    parts = 64

    def hashed(index: int, file: LogFile) -> Any:
        for batch, numbers in numbered_batches(file, names):
            columns = {f"c{i}": values.as_json(batch[name]) for i, name in enumerate(sorted(names or batch.columns))}
            yield pl.DataFrame({"hash": pl.DataFrame(columns).hash_rows(), "row": numbers}).with_columns(file=index)

    frames = (frame for index, file in enumerate(files) for frame in hashed(index, file))
    count, first = 0, []
    for rows in regroup(frames, lambda rows: (rows["hash"] % parts).to_numpy().astype(np.int64), parts):
        again = rows.filter(~pl.col("hash").is_first_distinct())
        count += len(again)
        first += again.select("file", "row").head(_EXAMPLES).rows()
    return (
        [_finding(count, what, [files[index].place(row) for index, row in sorted(first)[:_EXAMPLES]])] if count else []
    )
