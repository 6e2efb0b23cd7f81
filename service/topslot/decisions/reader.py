"""Reads decision files of every format into the same records."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Literal, NamedTuple

import msgspec
import numpy as np

from topslot.api.bids import bids_of
from topslot.api.requests import BidType, Id, Request, RequestReader
from topslot.api.responses import Decided, Page, RankResponse, rank_response
from topslot.auction import Reason
from topslot.decisions.records import FORMAT, DecisionRecord, RecordOfFormat1
from topslot.errors import LogError, RequestError
from topslot.versions.split import Assignment

_ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"
_CANDIDATES = {endpoint: RequestReader(endpoint, [], sys.maxsize) for endpoint in ("score", "rank")}


@dataclass(frozen=True, slots=True)
class Decision:
    """One call that the service answered. The sequences have an entry for each candidate, in the request's order."""

    place: str
    """Its file and line, for messages."""
    time: float
    endpoint: Literal["score", "rank"]
    request: bytes
    """The JSON body, which `RequestReader(endpoint, features, ...)` reads."""
    response: RankResponse
    """As /rank sent it. For /score it has `model` and `request_id`, and nothing is ranked or dropped."""
    ids: Sequence[Id]
    scores: dict[str, list[float]]
    """`pctr`, and from format 2 on the model's other outputs too."""
    bids: Sequence[float] | None
    bid_types: Sequence[BidType] | None
    """Like `bids`, it is None for /score."""
    split: Assignment | None = None


class Listing(NamedTuple):
    """As little of a decision as says which events may belong to it. It is several times quicker to read."""

    time: float
    endpoint: Literal["score", "rank"]
    request_id: Id | None
    ids: Sequence[Id]
    winners: list[Id]

    @classmethod
    def of(cls, decision: Decision) -> Listing:
        winners = [winner.id for winner in decision.response.ranked]
        return cls(decision.time, decision.endpoint, decision.response.request_id, decision.ids, winners)


class _Format(msgspec.Struct):
    topslot_decision: int


class _Row(msgspec.Struct, gc=False):
    id: Id


class _Columns(msgspec.Struct, gc=False):
    id: list[Id]


class _Candidates(msgspec.Struct, gc=False):
    candidates: list[_Row] | _Columns


class _Listed(msgspec.Struct, gc=False):
    """Those keys of format 2 that a `Listing` needs."""

    time: float
    request_id: Id | None
    request: _Candidates
    page: Page | None = None


def lines_of(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """The lines of a seekable file, plain or compressed. One that is still being written ends early."""
    magic = stream.read(len(_ZSTD))
    stream.seek(-len(magic), io.SEEK_CUR)
    try:
        with suppress(EOFError), ExitStack() as stack:
            if magic == _ZSTD:
                yield from stack.enter_context(zstd.open(stream))
            elif magic.startswith(_GZIP):
                yield from stack.enter_context(gzip.open(stream))
            else:
                yield from iter(stream.readline, b"")
    except (zstd.ZstdError, gzip.BadGzipFile, zlib.error) as error:
        raise LogError(f"{name} is damaged: {error}") from error


class DecisionReader:
    """Goes through one file's lines once. A last line that a crash left unfinished is passed over, and noted."""

    def __init__(self, lines: Iterable[bytes | str], name: str) -> None:
        self._lines, self._name = lines, name
        self.unfinished = False

    def __iter__(self) -> Iterator[Decision]:
        return self._each(_read)

    def listings(self) -> Iterator[Listing]:
        return self._each(_listing)

    def _each[Result](self, read: Callable[[bytes | str, str], Result]) -> Iterator[Result]:
        broken = None
        for number, line in enumerate(self._lines, 1):
            if line.isspace() or not line:
                continue
            if broken:
                raise broken
            place = f"{self._name}, line {number}"
            try:
                yield read(line, place)
            except (msgspec.DecodeError, UnicodeDecodeError, RequestError, LookupError) as error:
                broken = LogError(f"{place}: not a decision record: {error}")
        self.unfinished = broken is not None


def _format_of(line: bytes | str, place: str) -> int:
    number = msgspec.json.decode(line, type=_Format).topslot_decision
    if number > FORMAT:
        raise LogError(f"{place} has format {number}, and this topslot reads up to {FORMAT}: upgrade topslot")
    return number


def _read(line: bytes | str, place: str) -> Decision:
    if _format_of(line, place) == 1:
        return _from_format_1(msgspec.json.decode(line, type=RecordOfFormat1), place)
    return _from_format_2(msgspec.json.decode(line, type=DecisionRecord), place)


def _listing(line: bytes | str, place: str) -> Listing:
    if _format_of(line, place) == 1:
        return Listing.of(_read(line, place))
    record = msgspec.json.decode(line, type=_Listed)
    given = record.request.candidates
    ids = given.id if isinstance(given, _Columns) else [row.id for row in given]
    winners = [ids[index] for index in record.page.winners] if record.page else []
    return Listing(record.time, "rank" if record.page else "score", record.request_id, ids, winners)


def _from_format_2(record: DecisionRecord, place: str) -> Decision:
    body, endpoint = bytes(record.request), "rank" if record.page else "score"
    request = _CANDIDATES[endpoint].decode(body)
    if record.page is None:
        response = RankResponse(record.model, record.request_id, [], [])
        return Decision(
            place, record.time, "score", body, response, request.ids, record.scores, None, None, record.split
        )
    outputs = {name: np.array(values) for name, values in record.scores.items()}
    scores = bids_of(request, outputs).scores()
    placed = {*record.page.winners, *chain(*record.page.dropped.values())}
    if rest := [i for i in range(len(scores)) if i not in placed]:
        record.page.dropped[Reason.NO_SLOT] = sorted(rest, key=scores.__getitem__, reverse=True)
    response = rank_response(Decided(record.model, record.request_id, request.ids, outputs, True, record.page, scores))
    return Decision(
        place, record.time, "rank", body, response, request.ids, record.scores, *_bids(request), record.split
    )


def _from_format_1(record: RecordOfFormat1, place: str) -> Decision:
    request = _CANDIDATES["rank"].decode(body := bytes(record.request))
    return Decision(
        place, record.time, "rank", body, record.response, request.ids, {"pctr": record.pctr}, *_bids(request)
    )


def _bids(request: Request) -> tuple[Sequence[float], list[BidType]]:
    kinds = request.column("bid_type") or [None] * len(request.ids)
    return request.column("bid") or (), [kind or BidType.CPC for kind in kinds]
