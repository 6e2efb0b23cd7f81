"""Response bodies. A key that does not apply is left out."""

from msgspec import UNSET, Struct, UnsetType

from topslot.api.requests import Id
from topslot.auction import Reason


class Score(Struct, gc=False):
    id: Id
    pctr: float
    pcvr: float | UnsetType = UNSET
    expected_grade: float | UnsetType = UNSET


class ScoreColumns(Struct, gc=False):
    id: list[Id]
    pctr: list[float]
    pcvr: list[float] | UnsetType = UNSET
    expected_grade: list[float] | UnsetType = UNSET


class ScoreResponse(Struct, gc=False):
    model: str
    scores: list[Score] | ScoreColumns


class Ranked(Struct, gc=False):
    id: Id
    position: int
    pctr: float
    position_pctr: float | None
    score: float
    price: float
    pcvr: float | UnsetType = UNSET
    expected_grade: float | UnsetType = UNSET
    propensity: float | UnsetType = UNSET


class Dropped(Struct, gc=False):
    id: Id
    reason: Reason


class RankResponse(Struct, gc=False):
    model: str
    request_id: Id | None
    ranked: list[Ranked]
    dropped: list[Dropped]
    randomized: bool | UnsetType = UNSET


class Problem(Struct):
    detail: str
