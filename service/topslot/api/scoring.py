"""From requests' columns to their scores, for one request or for several at once."""

from functools import reduce
from itertools import accumulate
from operator import iadd, itemgetter
from typing import Any, NamedTuple

import numpy as np

from topslot.api.requests import Request
from topslot.features.batch import BatchLayout
from topslot.features.encoder import Columns
from topslot.scorer import PAIRING, Scorer
from topslot.types import Arrays, Bools, Ints


class Arranged(NamedTuple):
    """A request, and its columns as the encoder takes them."""

    request: Request
    columns: Columns


class Scored(NamedTuple):
    """A request, and what the model made of it."""

    request: Request
    columns: Columns
    inputs: Arrays
    """Of a request that was scored with others in one call, only what tells its curve."""
    outputs: Arrays
    unknown: dict[str, Bools] = {}
    """For each table, the rows whose key it lacks."""


def score_alone(scorer: Scorer, arranged: Arranged) -> Scored:
    request, columns = arranged
    inputs, unknown = scorer.encoder.encode_requests(columns) if columns else ({}, {})
    return Scored(request, columns, inputs, scorer.run(inputs, len(request.ids)), unknown)


class BatchScorer:
    """Encodes several requests at once, which shares fixed costs. Under a held curve they share the graph's call."""

    def __init__(self, scorer: Scorer) -> None:
        schema = scorer.manifest.encoder
        self._scorer, self._layout = scorer, BatchLayout(schema)
        self._in_context = {f.name for f in schema.features if f.context}
        self._candidate_tables = {table.name for table in schema.candidate_tables}

    def admits(self, request: Request) -> bool:
        """One with candidates, none of which overrides the context."""
        return bool(request.ids) and self._in_context.isdisjoint(request.features)

    def __call__(self, requests: list[Arranged]) -> list[Scored]:
        if len(requests) == 1:
            return [score_alone(self._scorer, requests[0])]
        arrived, given = zip(*requests, strict=True)
        counts = [len(request.ids) for request in arrived]
        rows = [slice(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]
        pairing = np.arange(len(counts)).repeat(counts)
        inputs, unknown = self._scorer.encoder.encode_requests(self._merged(given, counts), pairing)
        if self._scorer.manifest.held and self._scorer.pairs_contexts:
            parts, outputs = self._in_one_call(inputs, pairing, rows)
        else:
            parts = list(self._layout.apart(inputs, counts))
            outputs = list(map(self._scorer.run, parts, counts, strict=True))
        masks = [self._own_masks(unknown, k, own) for k, own in enumerate(rows)] if unknown else [unknown] * len(rows)
        return list(map(Scored, arrived, given, parts, outputs, masks, strict=True))

    def _merged(self, given: tuple[Columns, ...], counts: list[int]) -> Columns:
        merged: dict[str, list[Any]] = {}
        for name in set[str]().union(*given):
            try:
                merged[name] = reduce(iadd, map(itemgetter(name), given), [])
            except KeyError:  # one request brings a feature that another leaves to its table
                gaps = [[None] * (1 if name in self._in_context else count) for count in counts]
                merged[name] = reduce(iadd, (own.get(name, gap) for own, gap in zip(given, gaps, strict=True)), [])
        return merged

    def _in_one_call(self, inputs: Arrays, pairing: Ints, rows: list[slice]) -> tuple[list[Arrays], list[Arrays]]:
        found = self._scorer.run(inputs | {PAIRING: pairing}, len(pairing)).items()
        outputs = [{name: values[own] for name, values in found} for own in rows]
        if self._scorer.manifest.curve.segment is None:
            return [{}] * len(rows), outputs
        return [{"context_ids": ids[None]} for ids in inputs["context_ids"]], outputs

    def _own_masks(self, unknown: dict[str, Bools], request: int, rows: slice) -> dict[str, Bools]:
        context = slice(request, request + 1)
        return {table: mask[rows if table in self._candidate_tables else context] for table, mask in unknown.items()}
