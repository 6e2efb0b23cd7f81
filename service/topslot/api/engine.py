"""/score and /rank for one model version: a body in, an answer out, with no HTTP in between."""

import uuid
from collections.abc import Sequence
from itertools import accumulate, repeat
from random import Random
from typing import Any, NamedTuple, get_args

import numpy as np
from msgspec import UNSET

from topslot import auction
from topslot.api.requests import Request, RequestReader
from topslot.api.responses import Dropped, Ranked, RankResponse, Score, ScoreColumns, ScoreResponse
from topslot.errors import RequestError
from topslot.features.encoder import Columns
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Arrays
from topslot.versions.manifest import Output

ENDPOINTS = ("score", "rank")


class Arranged(NamedTuple):
    request: Request
    columns: Columns


class Scored(NamedTuple):
    request: Request
    columns: Columns
    inputs: Arrays
    outputs: Arrays


class Engine:
    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer, self._settings = scorer, settings
        features = scorer.manifest.encoder.features
        self._readers = {name: RequestReader(name, features, settings.max_candidates) for name in ENDPOINTS}
        self._outcomes = [name for name in scorer.manifest.outputs if name != "pctr"]
        self.random = Random()

    def arrange(self, endpoint: str, body: bytes) -> Arranged:
        request = self._readers[endpoint].read(body)
        return Arranged(request, self.scorer.arrange(request.features, request.context, len(request.ids)))

    def score(self, arranged: Arranged) -> Scored:
        request, columns = arranged
        inputs = self.scorer.encoder.encode(columns)
        return Scored(request, columns, inputs, self.scorer.run(inputs, len(request.ids)))

    def evaluate(self, endpoint: str, body: bytes) -> Scored:
        return self.score(self.arrange(endpoint, body))

    def score_together(self, requests: list[Arranged]) -> list[Scored]:
        """In one call, with each request's context repeated for its candidates."""
        sizes = [len(request.ids) for request, _ in requests]
        if len(requests) == 1 or 0 in sizes or self.scorer.positions_need_inputs:
            return list(map(self.score, requests))
        merged: dict[str, list[Any]] = {name: [] for name in requests[0].columns}
        for size, (_, columns) in zip(sizes, requests, strict=True):
            for name, column in columns.items():
                merged[name] += column if len(column) == size else column * size
        outputs = self.scorer.run(self.scorer.encoder.encode(merged), sum(sizes)).items()
        return [
            Scored(*arranged, {}, {name: values[end - size : end] for name, values in outputs})
            for arranged, size, end in zip(requests, sizes, accumulate(sizes), strict=True)
        ]

    def answer(self, endpoint: str, scored: Scored) -> ScoreResponse | RankResponse:
        return self._scores(scored) if endpoint == "score" else self.rank(scored)

    def _scores(self, scored: Scored) -> ScoreResponse:
        request, _, _, outputs = scored
        lists = {name: values.tolist() for name, values in outputs.items()}
        if request.in_rows:
            columns = [lists.get(name, repeat(UNSET)) for name in get_args(Output)]
            return ScoreResponse(self.scorer.version, list(map(Score, request.ids, *columns)))
        return ScoreResponse(self.scorer.version, ScoreColumns(request.ids, **lists))  # type: ignore[arg-type]

    def rank(self, scored: Scored) -> RankResponse:
        request, _, inputs, outputs = scored
        body, ids, pctr = request.body, request.ids, outputs["pctr"].tolist()
        advertisers, curve = request.column("advertiser"), self.scorer.attention(inputs)
        rules = auction.Rules(body.slots, body.reserve, body.pricing)
        page = auction.run_auction(
            ids,
            values_per_click(request, outputs),
            pctr,
            curve,
            rules,
            advertisers if body.one_per_advertiser else None,
        )
        randomized = self.random.random() < share if (share := self._settings.explore) else UNSET
        if randomized:
            page = auction.shuffle(page, body.reserve, self.random)
        winners, prices, _, losers, scores = page
        ranked = [Ranked(ids[i], k + 1, pctr[i], None, scores[i], prices[k]) for k, i in enumerate(winners)]
        self._add_position_pctr(ranked, winners, scored, curve)
        for name in self._outcomes:
            for winner, value in zip(ranked, outputs[name][winners].tolist(), strict=True):
                setattr(winner, name, value)
        if share:
            for winner, chance in zip(ranked, auction.propensities(page, share), strict=True):
                winner.propensity = chance
        dropped = [Dropped(ids[i], reason) for reason in losers for i in losers[reason]]
        request_id = uuid.uuid4().hex if body.request_id is None and self._settings.decision_log else body.request_id
        return RankResponse(self.scorer.version, request_id, ranked, dropped, randomized)

    def _add_position_pctr(self, ranked: list[Ranked], winners: list[int], scored: Scored, curve: list[float]) -> None:
        """Down to the curve's last slot."""
        if self.scorer.manifest.held:
            for winner, attention in zip(ranked, curve, strict=False):
                winner.position_pctr = min(winner.pctr * attention, 1.0)
            return
        positions, winners = np.ones(len(scored.request.ids), np.int64), winners[: len(curve)]
        positions[winners] = range(1, len(winners) + 1)
        chances = self.scorer.at_positions(scored.inputs, scored.outputs["pctr"], positions)
        for winner, chance in zip(ranked, chances[winners].tolist(), strict=False):
            winner.position_pctr = chance


def values_per_click(request: Request, outputs: Arrays) -> Sequence[float]:
    bids, kinds = request.column("bid") or (), request.column("bid_type")
    if kinds is None or "cpa" not in kinds:
        return bids
    if "pcvr" not in outputs:
        raise RequestError(
            f"candidate {request.ids[kinds.index('cpa')]!r} has a `cpa` bid, but this model has no pcvr: "
            "train it with a `conversion` column"
        )
    rows = zip(bids, kinds, outputs["pcvr"].tolist(), strict=True)
    return [bid * pcvr if kind == "cpa" else bid for bid, kind, pcvr in rows]
