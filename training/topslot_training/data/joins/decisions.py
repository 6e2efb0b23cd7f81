"""The service's decision logs, joined with the ad server's click and conversion events into an ordinary log."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from topslot.api.requests import RequestReader
from topslot.api.responses import RankResponse
from topslot.decisions import reader as stored
from topslot.errors import LogError, RequestError
from topslot.features.text import text_of
from topslot_training.config import Config
from topslot_training.data.joins.events import Events
from topslot_training.data.reading.files import BATCH_ROWS, LogFile, Sources, find_files
from topslot_training.runtime.progress import say

_PARTS = {
    "click": "decision:click",
    "position": "decision:position",
    "request": "decision:request",
    "time": "decision:time",
    "randomized": "decision:randomized",
}
_TYPES = {"categorical": pl.String(), "numeric": pl.Float64(), "list": pl.List(pl.String)}


class Decision(NamedTuple):
    place: str
    time: float
    request: bytes
    response: RankResponse
    clicked: list[bool]
    converted: list[bool]


def is_decision_log(file: LogFile) -> bool:
    if file.format != "json" or "://" in file.path:
        return False
    with Path(file.path).open("rb") as stream:
        return stored.is_decision_log(stream, file.path)


class Decisions:
    """Each page once, with what happened to its winners. It can be gone through more than once."""

    def __init__(self, files: list[LogFile], events: Events) -> None:
        self._files, self.events = files, events
        self.counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Decision]:
        self.counts = Counter()
        seen: set[str] = set()
        unmatched = {kind: set(found) for kind, found in self.events.by_kind.items()}
        for line in self._lines():
            place, response = line.place, line.response
            request_id = text_of(response.request_id)
            if request_id in seen:
                self.counts["repeated decisions for one request_id, of which the first is used"] += 1
            elif line.time > self.events.until:
                self.counts["decisions newer than the newest event, left for a later run"] += 1
            else:
                seen.add(request_id)
                keys = [(request_id, text_of(winner.id)) for winner in response.ranked]
                clicked, converted = ([key in found for key in keys] for found in self.events.by_kind.values())
                for waiting in unmatched.values():
                    waiting.difference_update(keys)
                yield Decision(place, line.time, bytes(line.request), response, clicked, converted)
        self._count_unmatched(unmatched, any_decision=bool(seen))

    def _count_unmatched(self, unmatched: dict[str, set[tuple[str, str]]], any_decision: bool) -> None:
        count, total = (sum(map(len, by_kind.values())) for by_kind in (unmatched, self.events.by_kind))
        if not any_decision:
            raise LogError("no decision is older than the newest event: give the events that followed them")
        if count:
            example = "request_id {!r} with id {!r}".format(*min(chain(*unmatched.values())))
            if count == total:
                raise LogError(f"no event matches a ranked candidate in the decision logs, for example {example}")
            self.counts[f"events that match no ranked candidate ({count / total:.1%} of all), such as {example}"] = (
                count
            )

    def _lines(self) -> Iterator[stored.Decision]:
        for file in self._files:
            with Path(file.path).open("rb") as stream:
                records = stored.DecisionReader(stored.lines_of(stream, file.path), file.path)
                yield from (record for record in records if record.endpoint == "rank")
            self.counts["last lines that a crash or a running service left unfinished"] += records.unfinished


@contextmanager
def open_logs(
    logs: Sources, events: Sources | None, config: Config
) -> Iterator[tuple[list[LogFile], Config, Decisions | None]]:
    """The files to read and the config to read them by. Decision logs are first joined with their events."""
    files = find_files(logs)
    recorded = [file for file in files if is_decision_log(file)]
    if not recorded:
        if events:
            raise LogError("--events goes with the service's decision logs, and no file here is one")
        yield files, config, None
        return
    if not events:
        raise LogError(f"{recorded[0].path} is a decision log, which has no clicks: give them with --events")
    if other := next((file for file in files if file not in recorded), None):
        raise LogError(f"{other.path} is not a decision log; train on it first, then go on with --warm-start")
    decisions = Decisions(recorded, Events(find_files(events)))
    parts = _PARTS | dict.fromkeys(["impressions", "weight", "propensity", "grade"])
    joined = config.changed("columns", **parts, conversion=config.columns.conversion and "decision:conversion")
    with tempfile.TemporaryDirectory(prefix="topslot-") as folder:
        for index, frame in enumerate(_winners(decisions, joined)):
            frame.write_parquet(Path(folder) / f"{index:08}.parquet", compression="lz4")
        for what, count in (decisions.counts + decisions.events.counts).items():
            say(f"{count:,} {what}")
        yield find_files(folder), joined, decisions


def _winners(decisions: Decisions, config: Config) -> Iterator[pl.DataFrame]:
    """A row for each ranked candidate, with its features as the service was given them."""
    columns, features = config.columns, config.features.declared()
    reader = RequestReader("rank", [f.model_copy(update={"optional": True}) for f in features], 1 << 30)
    names = [f.name for f in features]
    units = [name for name in {columns.ad, columns.query, columns.segment} if name and name not in names]
    if units:
        raise LogError(f"a decision log holds features only, so list `{units[0]}` in features.categorical")
    schema: dict[str, Any] = {f.name: _TYPES[f.kind] for f in features}
    schema |= dict(zip(_PARTS.values(), [pl.Boolean, pl.Int64, pl.String, pl.Float64, pl.Boolean], strict=True))
    schema["decision:conversion"] = pl.Boolean
    spellers = [_speller(f.kind) for f in features]
    rows: list[list[Any]] = []
    for place, time, body, response, clicked, converted in decisions:
        try:
            request = reader.read(body)
        except (msgspec.MsgspecError, RequestError) as error:
            if not config.reading.skip_bad_rows:
                raise LogError(f"{place}: {error}") from error
            decisions.counts["bad decisions skipped"] += 1
            continue
        index = {name: i for i, name in enumerate(request.ids)}
        for winner, click, conversion in zip(response.ranked, clicked, converted, strict=True):
            own = (
                request.features[n][index[winner.id]] if n in request.features else request.context.get(n)
                for n in names
            )
            page = (click, winner.position, text_of(response.request_id), time, response.randomized is True, conversion)
            rows.append([*(spell(value) for spell, value in zip(spellers, own, strict=True)), *page])
        if len(rows) >= BATCH_ROWS:
            yield pl.DataFrame(rows, schema, orient="row")
            rows = []
    yield pl.DataFrame(rows, schema, orient="row")


def _speller(kind: str) -> Any:
    if kind == "list":
        return lambda tokens: [text_of(token) for token in tokens or ()]
    return text_of if kind == "categorical" else lambda number: number
