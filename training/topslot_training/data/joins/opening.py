"""The way in for every command that reads a log: files or frames, joined with their events if there are any."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from topslot.errors import ConfigError, LogError
from topslot_training.config import FEWEST_VALUES, Config
from topslot_training.data.joins import decision_rows
from topslot_training.data.joins.decision_rows import DecisionRows
from topslot_training.data.joins.decisions import KEY, DecisionKeys, Decisions
from topslot_training.data.joins.events import EventFile, Events, Kind, read_events
from topslot_training.data.joins.facts import KEY_COLUMN, JoinFacts
from topslot_training.data.joins.join import join_events
from topslot_training.data.joins.matching import Rules
from topslot_training.data.joins.plain import JoinedFile, RowKeys
from topslot_training.data.joins.records import is_decision_log
from topslot_training.data.reading.files import LogFile, Sources, find_files, find_sources, open_sources
from topslot_training.runtime.progress import say

_OUTCOME_PARTS = ("conversion", "conversion_time", "value")
_IMPRESSION_PARTS = ("position", "randomized")


@dataclass(frozen=True)
class OpenedLog:
    """An ordinary log, whatever it was made from."""

    files: list[LogFile]
    config: Config
    """It names the columns that the events added, and is for reading `files` only."""
    join: JoinFacts | None = None
    decisions: Decisions | None = None


@contextmanager
def open_logs(
    logs: Sources,
    config: Config,
    events: Sources | None = None,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    *,
    continued: Collection[str] = (),
    quiet: bool = False,
) -> Iterator[OpenedLog]:
    """`events` say their kind in a column; `clicks` and `conversions` hold one kind each.

    `continued` are the parts of a conversion that an earlier run had: they stay even if no order matches these rows.
    What the join counted is said on stderr, unless it is `quiet`.
    """
    sources = find_sources(logs)
    recorded = [str(source) for source in sources if is_decision_log(source)]
    event_files = find_events(config, events, clicks, conversions)
    if recorded and not event_files:
        raise LogError(f"{recorded[0]} is a decision log, which has no clicks: give them with --events or --clicks")
    if recorded and len(recorded) < len(sources):
        other = next(s if isinstance(s, str) else "the frame" for s in sources if not is_decision_log(s))
        raise LogError(f"{other} is not a decision log; train on it first, then go on with --warm-start")
    if recorded:
        opened = _join_decisions(recorded, event_files, config, continued)
    else:
        files = open_sources(sources, config.reading)
        opened = _join_rows(files, event_files, config, continued) if event_files else OpenedLog(files, config)
    for what, count in opened.join.summary().items() if opened.join and not quiet else ():
        say(f"{count:,} {what}")
    yield opened


def find_events(
    config: Config, events: Sources | None, clicks: Sources | None, conversions: Sources | None
) -> list[EventFile]:
    given: dict[Kind | None, Sources | None] = {None: events, "click": clicks, "conversion": conversions}
    named = {kind: sources for kind, sources in given.items() if sources is not None and not _is_empty(sources)}
    return [EventFile(file, kind) for kind, sources in named.items() for file in find_files(sources, config.reading)]


def _is_empty(sources: Sources) -> bool:
    return isinstance(sources, list | tuple) and not sources


def _join_rows(
    files: list[LogFile], event_files: list[EventFile], config: Config, continued: Collection[str]
) -> OpenedLog:
    row_key, event_key = _keys(files, event_files, config)
    events = read_events(event_files, event_key, config, page_parts=None)
    own_clicks = not events.has("click") and all(config.columns.click in file.columns for file in files)
    rules = Rules(decisions=False, impressions=events.has("impression"), clicks=not own_clicks)
    rows = RowKeys(files, row_key, config, own_clicks)
    join, facts = join_events(rows, events, rules, timed=bool(config.columns.time))
    parts = _outcome_columns(config, events, facts, files, continued) | (
        {} if own_clicks else {"click": config.columns.click}
    )
    for part in _IMPRESSION_PARTS:
        name = getattr(config.columns, part)
        own = all(name in file.columns for file in files)
        if events.has("impression", part) and (events.all_have("impression", part) or not own):
            parts[part] = name or f"event:{part}"
    names = _added_columns(parts)
    joined = [JoinedFile(file, join, blocks, names) for file, blocks in zip(files, rows.blocks, strict=True)]
    return OpenedLog(list(joined), config.changed("columns", **parts), facts)


def _join_decisions(
    paths: list[str], event_files: list[EventFile], config: Config, continued: Collection[str]
) -> OpenedLog:
    columns, features = config.columns, [f.name for f in config.features.declared()]
    events = read_events(event_files, KEY, config, page_parts=1)
    keys = DecisionKeys(paths, events.has("impression"))
    join, facts = join_events(keys, events, Rules(True, keys.impressions, clicks=True), timed=True)
    decisions = Decisions(keys, join)
    parts = _outcome_columns(config, events, facts, [], continued) | {"click": columns.click}
    rows = DecisionRows(paths[0], config.reading, decisions, features, _added_columns(parts))
    units = [name for name in (columns.ad, columns.query, columns.segment) if name and name not in features]
    if absent := [name for name in units if name not in rows.columns]:
        raise LogError(f"a decision log holds features only, so list `{absent[0]}` in features.categorical")
    parts |= decision_rows.PARTS | dict.fromkeys(["impressions", "weight", "propensity", "grade"])
    facts = replace(facts, counts=facts.counts | dict(+keys.counts))
    return OpenedLog([rows], config.changed("columns", **parts), facts, decisions)


def _keys(files: list[LogFile], event_files: list[EventFile], config: Config) -> tuple[Sequence[str], Sequence[str]]:
    """The key's columns in the rows and in the events. Events as /rank's users write them need no config."""
    if key := config.events.key:
        return key, key
    request, ad = config.columns.request, config.columns.ad
    if request and ad and all(set(KEY) <= set(source.file.columns) for source in event_files):
        return [request, ad], KEY
    shared = [name for name in files[0].columns if all(name in source.file.columns for source in event_files)]
    raise ConfigError(
        f"to join events with {files[0].path}, the config needs events.key, the columns that tell which row an event "
        f"belongs to. The files share {shared or 'no column'}"
    )


def _outcome_columns(
    config: Config, events: Events, facts: JoinFacts, files: list[LogFile], continued: Collection[str]
) -> dict[str, str | None]:
    """The column for each part of a conversion that the events decide: None if they do not give that part."""
    named = {part: getattr(config.columns, part) for part in _OUTCOME_PARTS}
    wanted = {part: bool(name) or part in continued for part, name in named.items()}
    if not events.has("conversion"):
        if files and (events.only_clicks or all(named["conversion"] in file.columns for file in files)):
            return {}
        given = dict.fromkeys(named, False) if events.only_clicks else wanted  # a quiet hour changes no log's shape
    else:
        given = {
            "conversion": wanted["conversion"] or facts.conversions > 0,
            "conversion_time": events.all_have("conversion", "time") and bool(config.columns.time or not files),
            "value": events.has("conversion", "value") and (wanted["value"] or facts.conversions >= FEWEST_VALUES),
        }
    for part, name in named.items():
        if name and not given[part]:
            say(f"the events have no `{name}`, so columns.{part} is not used")
    converts = given["conversion"] and not config.columns.grade
    return {part: (name or f"event:{part}") if converts and given[part] else None for part, name in named.items()}


def _added_columns(parts: dict[str, str | None]) -> dict[str, str]:
    """The outcome that fills each column. Those of a conversion are always there, for whoever wants them."""
    always = {f"event:{part}": part for part in ("click", *_OUTCOME_PARTS)}
    return {KEY_COLUMN: "key"} | always | {name: part for part, name in parts.items() if name}
