"""/score and /rank for one model version: a body in, an answer out, with no HTTP in between."""

import uuid
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from topslot import auction
from topslot.api.requests import Request, RequestReader
from topslot.api.responses import Dropped, Ranked, RankResponse, Score, ScoreColumns, ScoreResponse
from topslot.errors import RequestError
from topslot.features.encoder import Columns
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Arrays, Floats, Ints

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
        self.random = np.random.default_rng()

    def arrange(self, endpoint: str, body: bytes) -> Arranged:
        request = self._readers[endpoint].read(body)
        return Arranged(request, self.scorer.arrange(request.features, request.context, len(request.ids)))

    def score(self, arranged: Arranged) -> Scored:
        request, columns = arranged
        inputs = self.scorer.encode(columns, size := len(request.ids))
        return Scored(request, columns, inputs, self.scorer.run(inputs, size))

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
            return ScoreResponse(self.scorer.version, list(map(Score, request.ids, *_in_order(lists))))
        return ScoreResponse(self.scorer.version, ScoreColumns(request.ids, **lists))  # type: ignore[arg-type]

    def rank(self, scored: Scored) -> RankResponse:
        request, _, inputs, outputs = scored
        body, name_of = request.body, request.ids.__getitem__
        values, pctr = values_per_click(request, outputs), outputs["pctr"].astype(np.float64)
        advertisers = request.column("advertiser")
        rules = auction.Rules(body.slots, body.reserve, body.pricing)
        curve = self.scorer.attention(inputs)
        page = auction.run_auction(
            request.ids, values, pctr, curve, rules, advertisers if body.one_per_advertiser else None
        )
        response = RankResponse(self.scorer.version, body.request_id, [], [])
        if body.request_id is None and self._settings.decision_log:
            response.request_id = uuid.uuid4().hex
        chances: Any = repeat(UNSET)
        if share := self._settings.explore:
            response.randomized = bool(self.random.random() < share)
            if response.randomized:
                page = auction.shuffle(page, body.reserve, self.random)
            chances = auction.propensities(page, share).tolist()
        winners = page.winners
        top_pctr, *outcomes = _in_order({name: column[winners].tolist() for name, column in outputs.items()})
        response.ranked += map(
            Ranked,
            map(name_of, winners.tolist()),
            range(1, len(winners) + 1),
            top_pctr,
            chain(self._at_slots(scored, winners[: len(curve)], curve).tolist(), repeat(None)),
            (values * pctr)[winners].tolist(),
            page.prices.tolist(),
            *outcomes,
            chances,
        )
        for reason, losers in page.dropped.items():
            response.dropped += map(Dropped, map(name_of, losers.tolist()), repeat(reason))
        return response

    def _at_slots(self, scored: Scored, winners: Ints, curve: Floats) -> Floats:
        pctr: Floats = scored.outputs["pctr"]
        if self.scorer.manifest.held:
            return np.minimum(pctr[winners] * curve[: len(winners)], 1)
        positions = np.ones(len(pctr), np.int64)
        positions[winners] = np.arange(1, len(winners) + 1)
        found: Floats = self.scorer.at_positions(scored.inputs, pctr, positions)[winners]
        return found


def _in_order(outputs: dict[str, list[float]]) -> list[Any]:
    """Every possible output, in the order that a Score and a Ranked have them."""
    return [outputs.get(name, repeat(UNSET)) for name in ("pctr", "pcvr", "expected_grade")]


def values_per_click(request: Request, outputs: Arrays) -> Floats:
    bids, kinds = np.array(request.column("bid"), np.float64), request.column("bid_type")
    if kinds is None or "cpa" not in kinds:
        return bids
    if "pcvr" not in outputs:
        raise RequestError(
            f"candidate {request.ids[kinds.index('cpa')]!r} has a `cpa` bid, but this model has no pcvr: "
            "train it with a `conversion` column"
        )
    return np.where([kind == "cpa" for kind in kinds], bids * outputs["pcvr"], bids)
