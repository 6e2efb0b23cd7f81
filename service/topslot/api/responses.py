"""Response bodies. A key that does not apply is left out."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from msgspec import UNSET, Struct, UnsetType

from topslot.api.requests import Id
from topslot.auction import Reason
from topslot.types import Bools, Floats

_OUTCOMES = ("pcvr", "expected_grade", "expected_value")


class Score(Struct, gc=False):
    """One candidate's predictions. `pctr` is its probability of a click in the top slot."""

    id: Id
    pctr: float
    pcvr: float | UnsetType = UNSET
    expected_grade: float | UnsetType = UNSET
    expected_value: float | UnsetType = UNSET


class ScoreColumns(Struct, gc=False):
    """The candidates' predictions, as one array for each output."""

    id: list[Id]
    pctr: list[float]
    pcvr: list[float] | UnsetType = UNSET
    expected_grade: list[float] | UnsetType = UNSET
    expected_value: list[float] | UnsetType = UNSET


class ScoreResponse(Struct, gc=False):
    """The answer of /score, in the order and the form of the request's candidates."""

    model: str
    scores: list[Score] | ScoreColumns
    unknown: list[Id] | UnsetType = UNSET


class Ranked(Struct, gc=False):
    """A winner, with its slot and what it pays."""

    id: Id
    position: int
    pctr: float
    position_pctr: float | None
    score: float
    price: float
    pcvr: float | UnsetType = UNSET
    expected_grade: float | UnsetType = UNSET
    expected_value: float | UnsetType = UNSET
    propensity: float | UnsetType = UNSET


class Dropped(Struct, gc=False):
    """A candidate that is not shown, and why."""

    id: Id
    reason: Reason


class RankResponse(Struct, gc=False):
    """The answer of /rank. The winners come from the top slot down."""

    model: str
    request_id: Id | None
    ranked: list[Ranked]
    dropped: list[Dropped]
    randomized: bool | UnsetType = UNSET
    unknown: list[Id] | UnsetType = UNSET


class Explanations(Struct):
    """As ScoreResponse, with `base_logit` and `contribution_FEATURE` for each feature."""

    model: str
    scores: list[dict[str, Any]] | dict[str, Any]
    unknown: list[Id] | UnsetType = UNSET


class Problem(Struct):
    """Why a request was refused."""

    detail: str


class Page(Struct, gc=False, omit_defaults=True):
    """What an auction decided, with candidates named by their index in the request. The decision log stores it."""

    winners: list[int]
    """From the top slot down."""
    prices: list[float]
    position_pctr: list[float]
    """For the winners down to the last slot that the model knows."""
    dropped: dict[Reason, list[int]]
    randomized: bool | UnsetType = UNSET
    propensities: list[float] = []
    """For each winner, if the service explores."""


class Decided(NamedTuple):
    """All that was worked out for a request, before it takes the shape of one protocol's answer."""

    model: str
    request_id: Id | None
    ids: Sequence[Id]
    outputs: Mapping[str, Floats]
    in_rows: bool = True
    page: Page | None = None
    """Only /rank makes one."""
    scores: Sequence[float] = ()
    """What the auction ranked each candidate by."""
    unknown: Bools | None = None
    """Which candidates have a key that is in no table, and no features of their own. None if there are no tables."""


def unknown_ids(ids: Sequence[Id], unknown: Bools | None) -> list[Id] | UnsetType:
    return UNSET if unknown is None else [ids[i] for i in unknown.nonzero()[0].tolist()] or UNSET


def response_of(decided: Decided) -> ScoreResponse | RankResponse:
    return rank_response(decided) if decided.page else score_response(decided)


def score_response(decided: Decided) -> ScoreResponse:
    lists = {name: values.tolist() for name, values in decided.outputs.items()}
    unknown = unknown_ids(decided.ids, decided.unknown)
    if decided.in_rows:
        outcomes = [lists.get(name, repeat(UNSET)) for name in _OUTCOMES]
        return ScoreResponse(
            decided.model, list(map(Score, decided.ids, lists["pctr"], *outcomes, strict=False)), unknown
        )
    return ScoreResponse(decided.model, ScoreColumns(decided.ids, **lists), unknown)  # type: ignore[arg-type]


def rank_response(decided: Decided) -> RankResponse:
    page, ids, scores, pctr = decided.page, decided.ids, decided.scores, decided.outputs["pctr"].tolist()
    assert page
    prices = page.prices
    ranked = [Ranked(ids[i], k + 1, pctr[i], None, scores[i], prices[k]) for k, i in enumerate(page.winners)]
    extras = {name: decided.outputs[name][page.winners].tolist() for name in _OUTCOMES if name in decided.outputs}
    for name, values in (("position_pctr", page.position_pctr), ("propensity", page.propensities), *extras.items()):
        for winner, value in zip(ranked, values, strict=False):
            setattr(winner, name, value)
    dropped = [Dropped(ids[i], reason) for reason, losers in page.dropped.items() for i in losers]
    return RankResponse(
        decided.model, decided.request_id, ranked, dropped, page.randomized, unknown_ids(ids, decided.unknown)
    )
