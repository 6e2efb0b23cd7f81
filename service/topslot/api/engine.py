"""/score and /rank for one model version: a body in, an answer out, with no HTTP in between."""

import os
from functools import reduce
from itertools import accumulate
from operator import iadd, itemgetter
from random import Random
from typing import Any, NamedTuple

import numpy as np

from topslot import auction, explanation
from topslot.api import limits
from topslot.api.bids import advertisers_of, bids_of
from topslot.api.requests import Body, Request, RequestReader
from topslot.api.responses import (
    Decided,
    Explanations,
    Page,
    RankResponse,
    ScoreResponse,
    rank_response,
    score_response,
    unknown_ids,
)
from topslot.features.batch import BatchLayout
from topslot.features.drift import DriftMeter
from topslot.features.encoder import Columns
from topslot.features.schema import Feature
from topslot.features.tables import ADVERTISER
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Arrays, Bools

ENDPOINTS = ("score", "rank")

_REPEATABLE_VALUES = 150  # to repeat a context of this many ids and tokens costs about what a call of the graph does


class Arranged(NamedTuple):
    request: Request
    columns: Columns


class Scored(NamedTuple):
    request: Request
    columns: Columns
    inputs: Arrays
    """Of a request that was scored with others in one call, only what tells its curve."""
    outputs: Arrays
    unknown: dict[str, Bools] = {}
    """For each table, the rows whose key it lacks."""


class Engine:
    """A request is arranged into columns, scored, decided and answered. Only scoring is done for several at once."""

    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer, self.version, self._settings = scorer, scorer.version, settings
        schema = scorer.manifest.encoder
        self.features = features = schema.features
        self._of_any_length = [f for f in features if f.form in ("bag", "vector")]
        self._in_context = {f.name for f in features if f.context}
        self._candidate_tables = [table.name for table in schema.candidate_tables]
        self._layout = BatchLayout(schema)
        advertiser = Feature(name=ADVERTISER, kind="categorical", optional=True)  # for the auction, if not the model
        for_rank = features if any(f.name == ADVERTISER for f in features) else [*features, advertiser]
        self._readers = {
            "score": RequestReader("score", features, settings.max_candidates),
            "rank": RequestReader("rank", for_rank, settings.max_candidates),
        }
        self.drift, self.random = DriftMeter(scorer.encoder), Random()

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
        inputs, unknown = self.scorer.encoder.encode_requests(columns) if columns else ({}, {})
        return Scored(request, columns, inputs, self.scorer.run(inputs, len(request.ids)), unknown)

    def evaluate(self, endpoint: str, body: Body) -> Scored:
        return self.score(self.arrange(endpoint, body))

    def can_join_a_batch(self, request: Request) -> bool:
        return bool(request.ids) and self._in_context.isdisjoint(request.features)

    def score_together(self, requests: list[Arranged]) -> list[Scored]:
        """Encoded at once, which shares most fixed costs. Very small ones share a call of the graph, too."""
        if len(requests) == 1:
            return [self.score(requests[0])]
        counts = [len(request.ids) for request, _ in requests]
        pairing = np.arange(len(counts)).repeat(counts)
        inputs, unknown = self.scorer.encoder.encode_requests(self._merged(requests, counts), pairing)
        rows = [slice(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]
        repeated = self._layout.context_values(inputs) * (len(pairing) / len(counts) - 1)
        if self.scorer.manifest.held and repeated < _REPEATABLE_VALUES * len(counts):
            together = inputs if len(pairing) == len(counts) else self._layout.as_one(inputs, pairing)
            found = self.scorer.run(together, len(pairing)).items()
            outputs = [{name: values[own] for name, values in found} for own in rows]
            segmented = self.scorer.manifest.curve.segment is not None
            parts = [{"context_ids": inputs["context_ids"][k : k + 1]} if segmented else {} for k in range(len(rows))]
        else:
            parts = list(self._layout.apart(inputs, counts))
            outputs = list(map(self.scorer.run, parts, counts))
        masks = (
            [
                {
                    name: mask[own if name in self._candidate_tables else slice(k, k + 1)]
                    for name, mask in unknown.items()
                }
                for k, own in enumerate(rows)
            ]
            if unknown
            else [{}] * len(rows)
        )
        return [Scored(*arranged, *rest) for arranged, *rest in zip(requests, parts, outputs, masks, strict=True)]

    def _merged(self, requests: list[Arranged], counts: list[int]) -> Columns:
        """One request may bring a feature that another leaves to its table."""
        merged: dict[str, list[Any]] = {}
        given = [columns for _, columns in requests]
        for name in set[str]().union(*given):
            try:
                merged[name] = reduce(iadd, map(itemgetter(name), given), [])
            except KeyError:
                gaps = [[None] * (1 if name in self._in_context else count) for count in counts]
                merged[name] = [
                    value for columns, gap in zip(given, gaps, strict=True) for value in columns.get(name, gap)
                ]
        return merged

    def decide(self, endpoint: str, scored: Scored) -> Decided:
        request, unknown = scored.request, self._unknown_candidates(scored)
        request_id = request.body.request_id
        if endpoint == "score":
            request_id = request_id if type(request_id) in (str, int) and request_id != "" else None
            return Decided(self.version, request_id, request.ids, scored.outputs, request.in_rows, None, (), unknown)
        if request_id in (None, "") and self._settings.decision_log:
            request_id = os.urandom(16).hex()
        return Decided(self.version, request_id, request.ids, scored.outputs, True, *self._auction(scored), unknown)

    def _unknown_candidates(self, scored: Scored) -> Bools | None:
        if not self._candidate_tables:
            return None
        if not scored.request.ids:
            return np.zeros(0, np.bool_)
        return reduce(np.logical_or, [scored.unknown[name] for name in self._candidate_tables])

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
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        unknown = unknown_ids(request.ids, self._unknown_candidates(self.score(Arranged(request, columns))))
        return Explanations(self.version, rows if request.in_rows else table, unknown)

    def _auction(self, scored: Scored) -> tuple[Page, list[float]]:
        """The page, and each candidate's score."""
        request, columns, inputs, outputs, _ = scored
        body, bids, curve = request.body, bids_of(request, outputs), self.scorer.attention(inputs)
        advertisers = advertisers_of(request, columns, self.scorer.encoder) if body.one_per_advertiser else None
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
