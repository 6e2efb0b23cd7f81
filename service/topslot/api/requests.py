"""Request bodies, decoded straight from bytes into types made for one model's features."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import astuple

from topslot.auction import Pricing
from topslot.errors import RequestError
from topslot.features.schema import Feature
from topslot.scorer import fill_in

Id = str | int
Money = Annotated[float, Meta(ge=0, le=1e300)]
Category = str | int | float | bool | None
VALUE_TYPES: dict[str, Any] = {"categorical": Category, "numeric": float | None, "list": list[Category] | None}

Key = tuple[str, Any] | tuple[str, Any, Any]
"""A key's name, its type and, unless it is required, its default."""

BID_KEYS: list[Key] = [("bid", Money), ("bid_type", Literal["cpc", "cpa"], "cpc"), ("advertiser", Id | None, None)]
AUCTION_KEYS: list[Key] = [
    ("request_id", Id | None, None),
    ("slots", Annotated[int, Meta(ge=0)] | None, None),
    ("reserve", Money, 0.0),
    ("pricing", Pricing, "gsp"),
    ("one_per_advertiser", bool, False),
]


class Request(NamedTuple):
    body: Any
    """The decoded top level, for the auction's keys."""
    ids: Sequence[Id]
    features: dict[str, Sequence[Any]]
    context: dict[str, Any]
    in_rows: bool

    def column(self, key: str) -> Sequence[Any] | None:
        """One of the candidates' keys, such as `bid`; None if the column form leaves it out."""
        if self.in_rows:
            return list(map(attrgetter(key), self.body.candidates))
        column: Sequence[Any] | UnsetType = getattr(self.body.candidates, key)
        return None if column is UNSET else _as_long_as(self.ids, key, column)


def _as_long_as(ids: Sequence[Id], key: str, column: Sequence[Any]) -> Sequence[Any]:
    if len(column) != len(ids):
        raise RequestError(f"`candidates.{key}` has {len(column)} values, but `candidates.id` has {len(ids)}")
    return column


def _struct(name: str, keys: list[Any], closed: bool = True) -> Any:
    return msgspec.defstruct(name, keys, kw_only=True, forbid_unknown_fields=closed, gc=False)


def _ignored(keys: list[Key]) -> list[Key]:
    return [(name, Any, None) for name, *_ in keys]


def request_type(endpoint: str, features: list[Feature], max_candidates: int) -> Any:
    """The body of /score or /rank. /score accepts /rank's keys and does not look at them."""

    def feature_struct(name: str, in_columns: bool) -> Any:
        kinds = [VALUE_TYPES[f.kind] for f in features]
        kinds = [GenericAlias(list, kind) for kind in kinds] if in_columns else kinds
        keys = [
            (f"feature{i}", kind | UnsetType, field(default=UNSET, name=f.name))
            for i, (f, kind) in enumerate(zip(features, kinds, strict=True))
        ]
        return _struct(endpoint.title() + name, keys, closed=False)

    def many(item: Any) -> Any:
        return Annotated[list[item], Meta(max_length=max_candidates)]

    values, arrays = feature_struct("Features", False), feature_struct("FeatureColumns", True)
    bid_columns: list[Key] = [
        (name, many(kind) | UnsetType, UNSET) if default else (name, many(kind)) for name, kind, *default in BID_KEYS
    ]
    bids, auction = BID_KEYS, AUCTION_KEYS
    if endpoint != "rank":
        bids, bid_columns, auction = _ignored(bids), _ignored(bids), _ignored(auction)
    prefix = endpoint.title()
    row = _struct(prefix + "Candidate", [("id", Id), ("features", values, field(default_factory=values)), *bids])
    columns = _struct(
        prefix + "Columns", [("id", many(Id)), ("features", arrays, field(default_factory=arrays)), *bid_columns]
    )
    context = ("context", values, field(default_factory=values))
    return _struct(prefix + "Request", [context, ("candidates", many(row) | columns), *auction])


def _all_given(column: Sequence[Any]) -> bool:
    """UNSET is false, so one quick pass settles most columns."""
    return all(column) or UNSET not in column


class RequestReader:
    def __init__(self, endpoint: str, features: list[Feature], max_candidates: int) -> None:
        self._features = features
        self._names = [f.name for f in features]
        self._decode = msgspec.json.Decoder(request_type(endpoint, features, max_candidates)).decode

    def read(self, data: bytes) -> Request:
        """Raises msgspec's errors for a body of the wrong shape, and RequestError for the rest."""
        if not data.isascii():
            data.decode()  # msgspec does not look inside what it ignores, and the decision log keeps that too
        body = self._decode(data)
        context = self._given(body.context)
        candidates = body.candidates
        if in_rows := type(candidates) is list:
            ids = [candidate.id for candidate in candidates]
            features = self._transpose(candidates, context)
        else:
            ids, features = candidates.id, self._given(candidates.features)
            for name, column in features.items():
                if len(column) != len(ids):
                    _as_long_as(ids, f"features.{name}", column)
        if len(set(ids)) < len(ids):
            raise RequestError(f"candidate id {Counter(ids).most_common(1)[0][0]!r} is repeated")
        return Request(body, ids, features, context, in_rows)

    def _given(self, values: msgspec.Struct) -> dict[str, Any]:
        return {name: value for name, value in zip(self._names, astuple(values), strict=True) if value is not UNSET}

    def _transpose(self, candidates: list[Any], context: dict[str, Any]) -> dict[str, Sequence[Any]]:
        columns: dict[str, Sequence[Any]] = {}
        rows = [astuple(candidate.features) for candidate in candidates]
        for feature, column in zip(self._features, zip(*rows, strict=True), strict=False):
            if _all_given(column):
                columns[feature.name] = column
            elif (absent := column.count(UNSET)) < len(column):
                shared = fill_in(feature, context, absent)
                columns[feature.name] = [shared if value is UNSET else value for value in column]
        return columns
