"""The records of a decision log's file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from topslot.api.requests import Id
from topslot.api.responses import RankResponse
from topslot.errors import LogError
from topslot.server.decisions import FORMAT, MARK
from topslot_training.data.reading.lines import line_blocks


@dataclass(frozen=True)
class Record:
    place: str
    time: float
    endpoint: Literal["score", "rank"]
    request: bytes
    response: RankResponse
    ids: Sequence[Id]
    scores: dict[str, list[float]]
    bids: Sequence[float] | None = None
    bid_types: Sequence[str] | None = None
    split: Any = None


class _Line(msgspec.Struct):
    topslot_decision: int
    time: float
    request: msgspec.Raw
    pctr: list[float]
    response: RankResponse


def _lines(path: str) -> Iterator[bytes]:
    if path.endswith(".jsonl") and Path(path).exists():
        with Path(path).open("rb") as file:
            yield from file
    else:
        yield from (line for block in line_blocks(path) for line in block["line"].cast(bytes))


def is_decision_log(source: object) -> bool:
    return isinstance(source, str) and "json" in Path(source).name and next(_lines(source), b"").startswith(MARK)


class RecordReader:
    def __init__(self, path: str) -> None:
        self._path, self.unfinished = path, False

    def __iter__(self) -> Iterator[Record]:
        torn = None
        for number, text in enumerate(_lines(self._path), 1):
            if torn:
                raise torn
            place = f"{self._path}, line {number}"
            try:
                line = msgspec.json.decode(text, type=_Line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                torn = LogError(f"{place}: not a decision record: {error}")
                continue
            if line.topslot_decision > FORMAT:
                raise LogError(f"{place} has format {line.topslot_decision}: upgrade topslot to read it")
            listed = msgspec.json.decode(line.request)["candidates"]
            if isinstance(listed, list):
                listed = {key: [one.get(key) for one in listed] for key in ("id", "bid", "bid_type")}
            ids, scores = listed["id"], {"pctr": line.pctr}
            kinds = [kind or "cpc" for kind in listed.get("bid_type") or [None] * len(ids)]
            yield Record(place, line.time, "rank", bytes(line.request), line.response, ids, scores, listed["bid"], kinds)
        self.unfinished = torn is not None
