"""The ad server's events: impressions, clicks and conversions, in one file or in a file for each kind."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from topslot.errors import LogError
from topslot_training.config import Config
from topslot_training.data.joins.facts import Span
from topslot_training.data.joins.keys import key_texts, keys_of
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.data.reading.names import ORDER, VALUE, WHEN, named_like
from topslot_training.data.spill import SpillFile
from topslot_training.runtime.progress import say

Kind = Literal["impression", "click", "conversion"]
KINDS = pl.Enum(get_args(Kind))

SCHEMA = pl.Schema(
    {
        "kind": KINDS,
        "key": pl.UInt64(),
        "page": pl.UInt64(),
        "time": pl.Float64(),
        "value": pl.Float64(),
        "position": pl.Int16(),
        "randomized": pl.Boolean(),
        "propensity": pl.Float64(),
        "shown_as": pl.String(),
    }
)
_WHOLE = ("position", "randomized")
_OWN_TIME = {"click": f"click(ed)?_{WHEN}", "conversion": f"{ORDER}_{WHEN}"}
_ANY_TIME = [f"(event_)?{WHEN}", f".*_{WHEN}"]


@dataclass(frozen=True)
class EventFile:
    """A file of events, and the kind that it holds."""

    file: LogFile
    kind: Kind | None
    """None if its `event` column says."""


@dataclass(frozen=True)
class Events:
    """All events on disk, in frames of `SCHEMA`. `shown_as` spells the key for messages."""

    frames: SpillFile
    totals: dict[Kind, dict[str, float]]
    """For each kind that occurs: its `count`, how many have each optional column, and its `first` and `last` time."""
    counts: Counter[str]
    only_clicks: bool
    """No file could have held a conversion, so their absence says nothing."""

    def has(self, kind: Kind, column: str = "count") -> bool:
        return bool(self.totals.get(kind, {}).get(column))

    def all_have(self, kind: Kind, column: str) -> bool:
        return self.has(kind) and self.totals[kind][column] == self.totals[kind]["count"]

    def span(self, kind: Kind) -> Span | None:
        return (self.totals[kind]["first"], self.totals[kind]["last"]) if self.all_have(kind, "time") else None


def read_events(files: Sequence[EventFile], key: Sequence[str], config: Config, page_parts: int | None) -> Events:
    findings, spill, totals = Findings(), SpillFile(), []
    frames = (frame for file in files for frame in _read(file, key, config, page_parts, findings))
    optional = pl.col("time", "value", "position", "randomized", "propensity")
    for index, frame in enumerate(frames):
        spill.append(index, frame)
        times = {"first": pl.col("time").min(), "last": pl.col("time").max()}
        totals.append(frame.group_by("kind").agg(optional.count().cast(float), count=pl.len().cast(float), **times))
    sums = pl.concat(totals).group_by("kind").agg(optional.sum(), pl.sum("count"), pl.min("first"), pl.max("last"))
    for example in findings.skipped_examples:
        say(f"the first bad event: {example}")
    counts = Counter({"bad events skipped": findings.counts["bad rows skipped"]})
    return Events(
        spill, sums.rows_by_key("kind", named=True, unique=True), counts, all(file.kind == "click" for file in files)
    )


def _read(
    source: EventFile, key: Sequence[str], config: Config, page_parts: int | None, findings: Findings
) -> Iterator[pl.DataFrame]:
    file = source.file
    file.require(key)
    if source.kind is None and "event" not in file.columns:
        raise LogError(f"{file.path} has no column `event`: give a file of one kind with --clicks or --conversions")
    parts = event_columns(source, key, config)
    for batch, numbers in numbered_batches(file, [*key, *parts.values()]):
        reader = BatchReader(file, batch, findings)
        texts = key_texts(reader, key)
        columns = keys_of(texts, page_parts) | {"kind": _kinds(reader, source.kind, parts, len(batch))}
        columns |= _details(reader, parts, config)
        spelled = (pl.lit(f"{' with ' * bool(i)}{key[i]} '") + text + "'" for i, text in enumerate(texts))
        rows = pl.DataFrame(columns).with_columns(
            shown_as=pl.when(pl.col("kind") != "impression").then(pl.concat_str(spelled)),
            **{name: None for name in SCHEMA if name not in (*columns, "shown_as")},
        )
        rows = reader.settle(rows, numbers, config.reading.skip_bad_rows)
        yield (rows.filter("happened") if "happened" in rows else rows).select(SCHEMA.names()).cast(SCHEMA)


def event_columns(source: EventFile, key: Sequence[str], config: Config) -> dict[str, str]:
    """The file's column for each part of an event: by the config's name for it, or else by a usual name."""
    columns, kind = config.columns, source.kind
    free = [name for name in source.file.columns if name not in key]

    def find(what: str, named: Sequence[str | None], patterns: Sequence[str] = ()) -> str | None:
        if given := next((name for name in named if name in free), None):
            return given
        for found in (named_like(pattern, free) for pattern in patterns):
            if len(found) > 1:
                raise LogError(f"{source.file.path} has both `{found[0]}` and `{found[1]}`: name one in {what}")
            if found:
                return found[0]
        return None

    own_time = [_OWN_TIME[kind]] if kind else []
    named_times = [columns.conversion_time if kind == "conversion" else None, config.events.time]
    parts = {
        "event": find("", ["event"]),
        "time": find("events.time", named_times, own_time) or find("events.time", ["time", columns.time], _ANY_TIME),
        "value": find("columns.value", [columns.value], VALUE) if kind != "click" else None,
        "happened": find("", [getattr(columns, kind), kind]) if kind else None,
    }
    if kind is None:
        parts |= {part: next(iter(named_like(part, free)), None) for part in ("position", "randomized", "propensity")}
    return {part: name for part, name in parts.items() if name}


def _kinds(reader: BatchReader, kind: Kind | None, parts: dict[str, str], size: int) -> pl.Series:
    said = (
        reader.text("event").str.strip_chars().str.to_lowercase().cast(KINDS, strict=False)
        if "event" in parts
        else None
    )
    if kind is None:
        assert said is not None
        reader.demand(said.is_not_null(), "event", "`impression`, `click` or `conversion`")
        return said
    if said is not None:
        reader.demand(said.fill_null(kind) == kind, "event", f"`{kind}`: give a file of several kinds with --events")
    return pl.repeat(kind, size, dtype=KINDS, eager=True)


def _details(reader: BatchReader, parts: dict[str, str], config: Config) -> dict[str, pl.Series]:
    """Whichever of the optional columns the file has. Only the time must be on every event."""
    found = {}
    if name := parts.get("happened"):  # a file of labels may also list the rows where nothing happened
        found["happened"] = reader.label(name).fill_null(0) > 0
    if name := parts.get("time"):
        found["time"] = reader.time(name, optional="happened" in found)
    highest = config.reading.max_position
    ranges = {
        "value": (0, 1e300, "an amount of 0 or more"),
        "position": (0, highest, f"a position from 0 to {highest} (reading.max_position)"),
        "randomized": (0, 1, "true or false"),
        "propensity": (1e-300, 1, "a probability above 0"),
    }
    for part, (low, high, expected) in ranges.items():
        if name := parts.get(part):
            number = reader.number(name)
            good = number.is_between(low, high) & (number == number.round() if part in _WHOLE else True)
            reader.demand(good.fill_null(True), name, expected)
            found[part] = number
    return found
