"""Splits the logit of each pctr among the features, by Shapley values (Štrumbelj and Kononenko 2014).

A walk starts at one of the version's typical rows and swaps in the explained row's features one at a time. Each feature
is credited with the change that its swap makes, so the credits add up to the whole difference. Every walk is also made
in the opposite order, which shares whatever two features do together, such as a match or a pair, equally between them.
The model is only ever scored, so this holds for every network and format.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from topslot.features.encoder import Columns
from topslot.features.parsed import Parsed, concatenate
from topslot.types import Arrays, Floats, Ints

if TYPE_CHECKING:
    from topslot.scorer import Scorer

BASE = "base_logit"
REFERENCES = 8  # more typical rows make the base a truer average, and each adds two walks to every explanation
_ROWS_A_CALL = 2048  # spreads a call's fixed cost, while a layer's output still fits in the CPU's cache
_CERTAIN = 1e-7  # a float32 probability nearer than this to 1 has no logit


def column_of(feature: str) -> str:
    return f"contribution_{feature}"


def evaluations(scorer: Scorer) -> int:
    """How many rows the model scores in order to explain one."""
    return 1 + len(_walks(len(scorer.manifest.encoder.features)).starts_from)


def reference_columns(scorer: Scorer) -> Columns:
    """The typical rows that scores are explained against. They open the version's probe."""
    return {name: values[:REFERENCES] for name, values in scorer.manifest.probe.columns.items()}


def explain(scorer: Scorer, columns: Columns, size: int) -> Arrays:
    """The scores of `size` rows as `Scorer.arrange` gives them, then `base_logit` and each feature's contribution."""
    parsed = scorer.encoder.complete(columns)
    outputs = scorer.run(scorer.encoder.assemble(parsed) if size else {}, size)
    return outputs | explain_parsed(scorer, parsed, outputs["pctr"])


def explain_parsed(scorer: Scorer, parsed: Mapping[str, Parsed], pctr: Floats) -> Arrays:
    """`base_logit` and the contributions, for rows whose tables have been filled in and that were scored `pctr`."""
    encoder = scorer.encoder
    typical = encoder.complete(reference_columns(scorer))
    pools = {f.name: _pool(typical[f.name], parsed.get(f.name), len(pctr)) for f in encoder.schema.features}
    ends = {name: pool.sizes.cumsum() for name, pool in pools.items() if pool.sizes is not None}

    def pctr_of(sources: Ints) -> Floats:
        mixed = {name: pools[name].take(rows, ends.get(name)) for name, rows in zip(pools, sources, strict=True)}
        return scorer.run(encoder.assemble(mixed), sources.shape[1])["pctr"]

    return contributions(list(pools), pctr, pctr_of)


def contributions(features: list[str], pctr: Floats, pctr_of: Callable[[Ints], Floats]) -> Arrays:
    """`base_logit`, and a column for each feature, for the rows that were scored `pctr`.

    `pctr_of` scores mixed rows. It is given, as [feature, mixed row], the row that each value comes from, where the
    first REFERENCES rows are the typical ones and the explained rows follow.
    """
    walks, count = _walks(len(features)), len(features)
    starts = logit_of(pctr_of(np.tile(np.arange(REFERENCES), (count, 1))))
    found = np.empty((count, len(pctr)))
    block = max(1, _ROWS_A_CALL // max(1, len(walks.starts_from)))
    for first in range(0, len(pctr), block):
        rows = np.arange(first, min(first + block, len(pctr)))
        path = np.empty((len(rows), 2 * REFERENCES, count + 1))  # [row, walk, features swapped so far]
        path[..., 0], path[..., -1] = starts.repeat(2), logit_of(pctr[rows])[:, None]
        if count > 1:
            sources = np.where(walks.swapped[:, None], rows[:, None] + REFERENCES, walks.starts_from)
            path[..., 1:-1] = logit_of(pctr_of(sources.reshape(count, -1))).reshape(len(rows), 2 * REFERENCES, -1)
        found[:, rows] = np.take_along_axis(np.diff(path), walks.turns[None], axis=2).mean(1).T
    return {BASE: np.full(len(pctr), starts.mean()), **dict(zip(map(column_of, features), found, strict=True))}


@dataclass(frozen=True)
class _Walks:
    """Two walks from each typical row. A stop is a mixed row on the way, between a walk's start and its end."""

    turns: Ints
    """[walk, feature]: when the feature is swapped in, from 0."""
    swapped: NDArray[np.bool_]
    """[feature, stop]: whether it has been by then."""
    starts_from: Ints
    """[stop]: the typical row that gives the other features."""


@cache
def _walks(features: int) -> _Walks:
    """The same for every row and in every process, so that an explanation can be repeated."""
    forward = np.random.RandomState(0).rand(REFERENCES, features).argsort()  # the one generator whose stream is frozen
    turns = np.stack([forward, features - 1 - forward], axis=1).reshape(2 * REFERENCES, features)
    stops = np.arange(1, features)
    swapped = (turns.T[..., None] < stops).reshape(features, len(turns) * len(stops))
    return _Walks(turns, swapped, np.arange(REFERENCES).repeat(2 * len(stops)))


def _pool(typical: Parsed, own: Parsed | None, size: int) -> Parsed:
    """One feature's typical values, then its value in each row. A context's one value stands for every row."""
    return typical if own is None else concatenate([typical, own.take(np.arange(size) % own.rows)])


def logit_of(probability: Floats) -> Floats:
    """In double precision, and finite even where the model is certain."""
    clipped = probability.astype(np.float64).clip(np.finfo(np.float32).tiny, 1 - _CERTAIN)
    logits: Floats = np.log(clipped) - np.log1p(-clipped)
    return logits
