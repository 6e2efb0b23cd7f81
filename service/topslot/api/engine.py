"""/score and /rank for one model version: a body in, an answer out, with no HTTP in between."""

import uuid
from itertools import accumulate
from random import Random
from typing import Any, NamedTuple

import numpy as np

from topslot import auction, explanation
from topslot.api import limits
from topslot.api.bids import advertisers_of, bids_of
from topslot.api.requests import ADVERTISER, Body, Request, RequestReader
from topslot.api.responses import (
    Decided,
    Explanations,
    Page,
    RankResponse,
    ScoreResponse,
    rank_response,
    score_response,
)
from topslot.features.encoder import Columns
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Arrays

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
    """A request is arranged into columns, scored, decided and answered. Only scoring is done for several at once."""

    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer, self.version, self._settings = scorer, scorer.version, settings
        self.features = features = scorer.manifest.encoder.features
        self._of_any_length = [f for f in features if f.kind not in ("categorical", "numeric")]
        self._names = [f.name for f in features]
        for_the_auction = [] if ADVERTISER.name in self._names else [ADVERTISER]
        self._readers = {
            "score": RequestReader("score", features, settings.max_candidates),
            "rank": RequestReader("rank", features + for_the_auction, settings.max_candidates),
        }
        self.random = Random()

    def read(self, endpoint: str, body: Body) -> Request:
        if isinstance(body, bytes):
            limits.check_json_size(body, self._settings)
        return self._readers[endpoint].read(body)

    def arrange(self, endpoint: str, body: Body) -> Arranged:
        request = self.read(endpoint, body)
        columns = self.scorer.arrange(request.features, request.context, len(request.ids))
        if self._of_any_length:
            limits.check_columns(columns, self._of_any_length, self._settings)
        return Arranged(request, columns)

    def score(self, arranged: Arranged) -> Scored:
        request, columns = arranged
        inputs = self.scorer.encoder.encode(columns)
        return Scored(request, columns, inputs, self.scorer.run(inputs, len(request.ids)))

    def evaluate(self, endpoint: str, body: Body) -> Scored:
        return self.score(self.arrange(endpoint, body))

    def score_together(self, requests: list[Arranged]) -> list[Scored]:
        """In one call, with each request's context repeated for its candidates."""
        sizes = [len(request.ids) for request, _ in requests]
        if len(requests) == 1 or 0 in sizes or self.scorer.positions_need_inputs:
            return list(map(self.score, requests))
        merged: dict[str, list[Any]] = {name: [] for name in self._names}
        for size, (_, columns) in zip(sizes, requests, strict=True):
            for name, values in merged.items():
                values += column if len(column := columns[name]) == size else column * size
        outputs = self.scorer.run(self.scorer.encoder.encode(merged), sum(sizes)).items()
        return [
            Scored(*arranged, {}, {name: values[end - size : end] for name, values in outputs})
            for arranged, size, end in zip(requests, sizes, accumulate(sizes), strict=True)
        ]

    def decide(self, endpoint: str, scored: Scored) -> Decided:
        request, version = scored.request, self.version
        request_id = request.body.request_id
        if endpoint == "score":
            request_id = request_id if type(request_id) in (str, int) and request_id != "" else None
            return Decided(version, request_id, request.ids, scored.outputs, request.in_rows)
        if request_id in (None, "") and self._settings.decision_log:
            request_id = uuid.uuid4().hex
        return Decided(version, request_id, request.ids, scored.outputs, True, *self._auction(scored))

    def answer(self, decided: Decided) -> ScoreResponse | RankResponse:
        return rank_response(decided) if decided.page else score_response(decided)

    def rank(self, scored: Scored) -> RankResponse:
        return rank_response(self.decide("rank", scored))

    def explain(self, body: Body) -> Explanations:
        request, columns = self.arrange("score", body)
        size = len(request.ids)
        limits.check_explainable(columns, size, self.features, explanation.evaluations(self.scorer), self._settings)
        table = {"id": request.ids} | {
            name: values.tolist() for name, values in explanation.explain(self.scorer, columns, size).items()
        }
        if request.in_rows:
            return Explanations(
                self.version, [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
            )
        return Explanations(self.version, table)

    def _auction(self, scored: Scored) -> tuple[Page, list[float]]:
        """The page, and each candidate's score."""
        request, columns, inputs, outputs = scored
        body, bids, curve = request.body, bids_of(request, outputs), self.scorer.attention(inputs)
        advertisers = None
        if body.one_per_advertiser:
            shared = request.context.get(ADVERTISER.name)
            advertisers = advertisers_of(request, columns.get(ADVERTISER.name, [shared]))
        pricing, share = body.pricing or auction.Pricing.GSP, self._settings.explore
        found = auction.run_auction(request.ids, bids, curve, body.slots, pricing, advertisers)
        if randomized := bool(share) and self.random.random() < share:
            found = auction.shuffle(found, bids.reserves, self.random)
        position_pctr = self._position_pctr(found.winners[: len(curve)], scored, curve)
        page = Page(found.winners, found.prices, position_pctr, found.dropped)
        if share:
            page.randomized, page.propensities = randomized, auction.propensities(found, share)
        return page, found.scores

    def _position_pctr(self, winners: list[int], scored: Scored, curve: list[float]) -> list[float]:
        pctr = scored.outputs["pctr"]
        if self.scorer.manifest.held:
            return [min(pctr.item(i) * examination, 1.0) for i, examination in zip(winners, curve, strict=False)]
        positions = np.ones(len(pctr), np.int64)
        positions[winners] = range(1, len(winners) + 1)
        return list(self.scorer.at_positions(scored.inputs, pctr, positions)[winners].tolist())
