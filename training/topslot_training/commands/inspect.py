"""`topslot inspect`: audits a log, and writes a config that trains as it is."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from topslot.errors import ConfigError, LogError
from topslot_training.analysis.inspection import evidence
from topslot_training.analysis.inspection.findings import finding, mixed_columns, reading_findings, repeats
from topslot_training.analysis.inspection.guess import Guess
from topslot_training.analysis.inspection.guessing import first_guess
from topslot_training.analysis.inspection.profile import profile_columns
from topslot_training.config import ConfigSource, load_config
from topslot_training.data.joins.opening import find_events, open_logs
from topslot_training.data.joins.records import is_decision_log
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log
from topslot_training.data.reading.files import Sources, find_sources, open_sources
from topslot_training.data.tables import named_table
from topslot_training.report.inspection import audit
from topslot_training.report.printing import printed_by

_NO_CLICK = "name it in a config as columns.click, rename it `click`, or give the clicks with --clicks"


@printed_by(audit)
def inspect(
    logs: Sources,
    config: ConfigSource | None = None,
    write_config: str | Path | None = None,
    *,
    events: Sources | None = None,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    tables: Mapping[str, Any] | Sequence[str | Path] = (),
    column_names: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Columns' parts come from `config`, or else are guessed; the result's `config` is then the guess, as a dict.

    `tables` are files of ads or queries to take features from. `column_names` is for a log without a header.
    """
    if config is not None and (write_config or tables or column_names):
        raise ConfigError("--config leaves nothing to guess: give it without --write-config, --table or --column-names")
    start = load_config({"reading": {"column_names": column_names}} if config is None else config)
    sources, event_files = find_sources(logs), find_events(start, events, clicks, conversions)
    open_joined = partial(open_logs, sources, events=events, clicks=clicks, conversions=conversions)
    if recorded := any(map(is_decision_log, sources)):
        with open_joined(start, quiet=True) as opened:
            files = opened.files
    else:
        files = open_sources(sources, start.reading)
    profiles = profile_columns(files)
    if not (rows := max(p.rows for p in profiles.values())):
        raise LogError(f"{files[0].path} has no rows")
    if recorded:
        profiles = {name: p for name, p in profiles.items() if not name.startswith(("decision:", "event:"))}
    if config is None:
        guess = first_guess(files, profiles, event_files, _by_name(tables), start.reading)
    else:
        guess = Guess.of(start)

    findings = mixed_columns([p for p in profiles.values() if guess.kinds.get(p.name) not in ("list", "text")])
    findings += repeats(files, rows, None, "rows repeat an earlier row exactly")
    result = {"files": [path for file in files for path in file.paths], "rows": rows, "clicks": None}
    result |= {"time_span": None, "positions": []}
    if "click" in guess.parts or event_files:
        chosen = guess.config() if config is None else start
        with open_joined(chosen.changed("reading", skip_bad_rows=True), quiet=True) as opened:
            log = read_log(opened.files, opened.config)
            result |= _totals(log)
            findings += evidence.drop_leaks(guess, log, profiles) + reading_findings(log, opened.join)
        if config is None:
            evidence.refine(guess, log, profiles)
    elif write_config:
        raise LogError(f"no column looks like the click, among {list(profiles)}: {_NO_CLICK}")
    else:
        findings.append(finding(1, f"no column looks like the click: {_NO_CLICK}", []))

    if write_config:
        _write_new(Path(write_config), guess)
    columns = [
        {"name": name, "part": guess.describe(name), "distinct": p.distinct, "gaps": p.gaps, "examples": p.examples}
        for name, p in profiles.items()
    ]
    result |= {"columns": columns, "findings": findings, "unsure": guess.unsure}
    return result | ({"config": guess.sections()} if config is None else {})


def _by_name(tables: Mapping[str, Any] | Sequence[str | Path]) -> Mapping[str, Any]:
    if isinstance(tables, Mapping):
        return {name: str(source) if isinstance(source, Path) else source for name, source in tables.items()}
    return dict(named_table(str(text)) for text in ([tables] if isinstance(tables, str | Path) else tables))


def _write_new(path: Path, guess: Guess) -> None:
    if not all(isinstance(table["path"], str) for table in guess.tables.values()):
        raise ConfigError("a config file cannot name a frame as a table: use the result's `config`, or save the table")
    text = guess.toml(path.parent)
    if path.exists() and path.read_bytes() not in (b"", text.encode()):
        raise ConfigError(f"{path} exists, and may hold your changes: choose another name")
    path.write_text(text, "utf-8")


def _totals(log: Log) -> dict[str, Any]:
    slots = zip(log.views.tolist(), log.clicks.tolist(), strict=True)
    return {
        "clicks": float(log.clicks.sum()),
        "time_span": log.span and [datetime.fromtimestamp(end, UTC).isoformat(timespec="seconds") for end in log.span],
        "positions": [{"position": k, "impressions": round(n), "ctr": c / n} for k, (n, c) in enumerate(slots, 1) if n],
    }
