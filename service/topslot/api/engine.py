"""/score and /rank for one model version: a body in, an answer out, with no HTTP in between."""

import os
from collections.abc import Mapping
from functools import reduce
from random import Random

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
    rank_response,
    unknown_ids,
)
from topslot.api.scoring import Arranged, BatchScorer, Scored, score_alone
from topslot.features.drift import DriftMeter
from topslot.features.schema import Feature
from topslot.features.tables import ADVERTISER
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Bools

ENDPOINTS = ("score", "rank")


class Engine:
    """A request is arranged into columns, scored and decided. Only scoring is done for several at once."""

    def __init__(self, scorer: Scorer, settings: Settings) -> None:
        self.scorer, self.version, self._settings = scorer, scorer.version, settings
        schema = scorer.manifest.encoder
        self.features = features = schema.features
        self._of_any_length = [f for f in features if f.form in ("bag", "vector")]
        self._candidate_tables = [table.name for table in schema.candidate_tables]
        self.score_together = BatchScorer(scorer)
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
        return score_alone(self.scorer, arranged)

    def evaluate(self, endpoint: str, body: Body) -> Scored:
        return self.score(self.arrange(endpoint, body))

    def decide(self, endpoint: str, scored: Scored) -> Decided:
        request, unknown = scored.request, self._unknown_candidates(scored.unknown, len(scored.request.ids))
        request_id = request.body.request_id
        if endpoint == "score":
            request_id = request_id if type(request_id) in (str, int) and request_id != "" else None
            return Decided(self.version, request_id, request.ids, scored.outputs, request.in_rows, None, (), unknown)
        if request_id in (None, "") and self._settings.decision_log:
            request_id = os.urandom(16).hex()
        return Decided(self.version, request_id, request.ids, scored.outputs, True, *self._auction(scored), unknown)

    def _unknown_candidates(self, by_table: Mapping[str, Bools], size: int) -> Bools | None:
        if not self._candidate_tables:
            return None
        if not size:
            return np.zeros(0, np.bool_)
        return reduce(np.logical_or, [by_table[name] for name in self._candidate_tables])

    def rank(self, scored: Scored) -> RankResponse:
        return rank_response(self.decide("rank", scored))

    def explain(self, body: Body) -> Explanations:
        request, columns = self.arrange("score", body)
        size = len(request.ids)
        limits.check_explainable(columns, size, self.features, explanation.evaluations(self.scorer), self._settings)
        parts = explanation.explain(self.scorer, columns, size)
        table = {"id": request.ids} | {name: values.tolist() for name, values in parts.items()}
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        by_table = self.scorer.encoder.encode_requests(columns)[1] if size else {}
        unknown = unknown_ids(request.ids, self._unknown_candidates(by_table, size))
        return Explanations(self.version, rows if request.in_rows else table, unknown)

    def _auction(self, scored: Scored) -> tuple[Page, list[float]]:
        """The page, and each candidate's score."""
        request, columns, inputs, outputs, _ = scored
        body, bids, curve = request.body, bids_of(request, outputs), self.scorer.examination(inputs)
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
