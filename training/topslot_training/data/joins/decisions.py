"""The service's decision logs on their way into the join, and out of it as pages with their outcomes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import msgspec
import polars as pl

from topslot.api.requests import Id
from topslot.api.responses import Ranked, RankResponse
from topslot.decisions.reader import Decision, Listing
from topslot.errors import LogError
from topslot.features.text import text_of
from topslot_training.data.joins.join import Join
from topslot_training.data.joins.keys import keys_of
from topslot_training.data.joins.matching import Fate
from topslot_training.data.joins.records import read_records
from topslot_training.data.reading import base
from topslot_training.runtime.progress import bar

KEY = ("request_id", "id")
_AFTER_EVERY_RANK = 1 << 60  # where a page was both scored and ranked, the ranking says more

type Outcome = dict[str, Any]
"""A row of `Join.outcomes`."""


class ShownPage(NamedTuple):
    """A page as it was shown. The lists follow `response.ranked`, whose positions may have holes."""

    record: Decision
    response: RankResponse
    """With impression events, the winners are those that were shown, where they were shown."""
    outcomes: list[Outcome]

    @property
    def place(self) -> str:
        return self.record.place

    @property
    def time(self) -> float:
        return self.record.time

    @property
    def endpoint(self) -> Literal["score", "rank"]:
        return self.record.endpoint

    @property
    def request(self) -> bytes:
        return self.record.request

    @property
    def clicked(self) -> list[bool]:
        return [outcome["click"] for outcome in self.outcomes]

    @property
    def converted(self) -> list[bool]:
        return [outcome["conversion"] for outcome in self.outcomes]


@dataclass
class DecisionKeys:
    """The keys of the candidates that may have been shown: the winners, or all if impression events will say."""

    paths: Sequence[str]
    impressions: bool
    sizes: list[int] = field(default_factory=list)
    """How many records each file had. A service may still be adding to it."""
    counts: Counter[str] = field(default_factory=Counter)

    def candidates(self, listing: Listing) -> Sequence[Id]:
        return listing.ids if self.impressions else listing.winners

    def __iter__(self) -> Iterator[pl.DataFrame]:
        rows: list[tuple[str, str, float, int]] = []
        with bar("joining") as progress:
            for ordinal, listing in enumerate(self._listings()):
                page, scored = text_of(listing.request_id), listing.endpoint == "score"
                rank = ordinal + scored * _AFTER_EVERY_RANK
                rows += [(page, text_of(name), listing.time, rank) for name in self.candidates(listing)]
                if scored and not self.impressions:
                    self.counts["calls of /score, which only impression events can turn into rows"] += 1
                if len(rows) >= base.BATCH_ROWS:
                    progress.update(len(rows))
                    yield _keyed(rows)
                    rows = []
        yield _keyed(rows)

    def _listings(self) -> Iterator[Listing]:
        for path in self.paths:
            self.sizes.append(0)
            for listing in (reader := read_records(path)).listings():
                self.sizes[-1] += 1
                yield listing
            self.counts["last lines that a crash or a running service left unfinished"] += reader.unfinished


def _keyed(rows: list[tuple[str, str, float, int]]) -> pl.DataFrame:
    schema = {"request_id": pl.String, "id": pl.String, "time": pl.Float64, "content": pl.UInt64}
    frame = pl.DataFrame(list(zip(*rows, strict=True)) or None, schema, orient="col")
    return frame.with_columns(**keys_of([frame[name] for name in KEY], page_parts=1), click=False).drop(KEY)


@dataclass(frozen=True)
class Decisions:
    """Each page once, with what happened to the ads that it showed, if any. It can be gone through more than once."""

    keys: DecisionKeys
    join: Join

    def __iter__(self) -> Iterator[ShownPage]:
        keys, join = self.keys, self.join
        outcomes = chain.from_iterable(rows.iter_rows(named=True) for rows in join.outcomes(sorted(join.blocks.sizes)))
        for path, size in zip(keys.paths, keys.sizes, strict=True):
            for record in islice(reader := read_records(path), size):
                found = list(zip(keys.candidates(Listing.of(record)), outcomes, strict=False))
                kept = [(name, outcome) for name, outcome in found if outcome["fate"] == Fate.KEPT]
                if kept or self._showed_nothing(record, found):
                    yield _as_shown(record, kept) if keys.impressions else _as_ranked(record, kept)
            if reader.unfinished:  # though it was listed, so the outcomes of the next file would be out of step
                raise LogError(f"the last line of {path} is not a decision record")

    def _showed_nothing(self, record: Decision, found: list[tuple[Id, Outcome]]) -> bool:
        """As opposed to having been left out."""
        if record.endpoint == "score" and not self.keys.impressions:
            return False
        unshown = all(outcome["fate"] == Fate.NOT_SHOWN for _, outcome in found)
        return unshown and self.join.fates_at(pl.Series([record.time]))[0] == Fate.KEPT


def _as_ranked(record: Decision, kept: list[tuple[Id, Outcome]]) -> ShownPage:
    response, outcomes = record.response, dict(kept)
    if len(kept) < len(response.ranked):
        response = msgspec.structs.replace(response, ranked=[one for one in response.ranked if one.id in outcomes])
    return ShownPage(record, response, list(outcomes.values()))


def _as_shown(record: Decision, kept: list[tuple[Id, Outcome]]) -> ShownPage:
    """What the service said of a winner's slot holds only if the ad server left it in that slot."""
    winners = {winner.id: winner for winner in record.response.ranked}
    shown, moved = [], False
    for name, outcome in kept:
        winner, position = winners.get(name), outcome["position"]
        if winner is None and position is None:
            raise LogError(f"{record.place}: the impression event of candidate {name!r} needs a `position`")
        if winner is None or position not in (None, winner.position):
            winner, moved = _placed(record, name, position, winner), True
        if outcome["propensity"] is not None:
            winner = msgspec.structs.replace(winner, propensity=outcome["propensity"])
        shown.append((winner, outcome))
    shown.sort(key=lambda pair: pair[0].position)
    said = [outcome["randomized"] for _, outcome in kept if outcome["randomized"] is not None]
    randomized = all(said) if said else msgspec.UNSET if moved else record.response.randomized
    response = msgspec.structs.replace(record.response, ranked=[pair[0] for pair in shown], randomized=randomized)
    return ShownPage(record, response, [pair[1] for pair in shown])


def _placed(record: Decision, name: Id, position: int, winner: Ranked | None) -> Ranked:
    if winner:
        return msgspec.structs.replace(winner, position=position, position_pctr=None, propensity=msgspec.UNSET)
    index = record.ids.index(name)
    scores: dict[str, Any] = {output: values[index] for output, values in record.scores.items()}
    return Ranked(id=name, position=position, position_pctr=None, score=math.nan, price=math.nan, **scores)
