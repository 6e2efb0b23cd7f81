"""Request bodies, decoded straight from bytes into types made for one model's features."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import astuple

from topslot.auction import Pricing
from topslot.errors import RequestError
from topslot.features.kinds import kinds
from topslot.features.schema import Feature
from topslot.scorer import fill_in


class BidType(StrEnum):
    """What a bid is for."""

    CPC = "cpc"
    CPA = "cpa"
    ROAS = "roas"
    CPM = "cpm"


type Body = bytes | dict[str, Any]
"""A request as JSON, or as the same document in Python's own types."""

type Id = str | int
Money = Annotated[float, Meta(ge=0, le=1e300)]
# Each optional key and its type. Null is the same as leaving it out, as Go and Java clients send it.
BID_KEYS: dict[str, Any] = {"bid_type": BidType, "multiplier": Money, "reserve": Money, "advertiser": Id}
AUCTION_KEYS: dict[str, Any] = {
    "request_id": Id,
    "slots": Annotated[int, Meta(ge=0)],
    "reserve": Money,
    "pricing": Pricing,
    "one_per_advertiser": bool,
}


class Request(NamedTuple):
    """A decoded body, with a column for each feature that its candidates gave."""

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
        column: Sequence[Any] | None = getattr(self.body.candidates, key)
        return column if column is None else _as_long_as(self.ids, key, column)


def _as_long_as(ids: Sequence[Id], key: str, column: Sequence[Any]) -> Sequence[Any]:
    if len(column) != len(ids):
        raise RequestError(f"`candidates.{key}` has {len(column)} values, but `candidates.id` has {len(ids)}")
    return column


def _struct(name: str, keys: list[Any], closed: bool = True) -> Any:
    return msgspec.defstruct(name, keys, kw_only=True, forbid_unknown_fields=closed, gc=False)


def _optional(keys: dict[str, Any]) -> list[tuple[str, Any, None]]:
    return [(name, kind if kind is Any else kind | None, None) for name, kind in keys.items()]


def _feature_struct(name: str, features: list[Feature], in_columns: bool) -> Any:
    """Its fields are numbered, since a feature's name need not be an identifier."""
    types = [kinds()[f.kind].json_type(f) for f in features]
    types = [GenericAlias(list, kind) | None for kind in types] if in_columns else types
    keys = [
        (f"feature{index}", kind | UnsetType, field(default=UNSET, name=f.name))
        for index, (f, kind) in enumerate(zip(features, types, strict=True))
    ]
    return _struct(name, keys, closed=False)


def request_types(features: list[Feature], max_candidates: int) -> dict[str, Any]:
    """The bodies of /score and /rank. /score accepts /rank's keys and does not look at them."""

    def many(item: Any) -> Any:
        return Annotated[list[item], Meta(max_length=max_candidates)]

    values = _feature_struct("Features", features, in_columns=False)
    arrays = _feature_struct("FeatureColumns", features, in_columns=True)

    def request(prefix: str, row_keys: list[Any], column_keys: list[Any], auction: dict[str, Any]) -> Any:
        row = _struct(f"{prefix}Candidate", [("id", Id), *_optional({"features": values}), *row_keys])
        columns = _struct(
            f"{prefix}CandidateColumns", [("id", many(Id)), *_optional({"features": arrays}), *column_keys]
        )
        keys = [*_optional({"context": values}), ("candidates", many(row) | columns), *_optional(auction)]
        return _struct(f"{prefix}Request", keys)

    ignored = _optional(dict.fromkeys(["bid", *BID_KEYS], Any))
    bid_row = [("bid", Money), *_optional(BID_KEYS)]
    bid_columns = [("bid", many(Money)), *_optional({name: many(kind | None) for name, kind in BID_KEYS.items()})]
    return {
        "score": request("Score", ignored, ignored, dict.fromkeys(AUCTION_KEYS, Any)),
        "rank": request("Rank", bid_row, bid_columns, AUCTION_KEYS),
    }


def _distinct(ids: Sequence[Any]) -> set[str]:
    """As text: 7 and "7" are one id, as they are in the events. Joining is a quick test that all are text."""
    try:
        "".join(ids)
    except TypeError:
        return set(map(str, ids))
    return set(ids)


def _all_given(column: Sequence[Any]) -> bool:
    """UNSET is false, so one quick pass settles most columns."""
    return all(column) or UNSET not in column


class RequestReader:
    """Reads one endpoint's bodies into a column for each of these features."""

    def __init__(self, endpoint: str, features: list[Feature], max_candidates: int) -> None:
        self._features = features
        self._names = [f.name for f in features]
        self._no_features = (UNSET,) * len(features)
        self._decoder = msgspec.json.Decoder(request_types(features, max_candidates)[endpoint])

    def read(self, data: Body) -> Request:
        """Raises msgspec's errors for a body of the wrong shape, and RequestError for the rest."""
        request = self.decode(data)
        ids = request.ids
        if len(ids) > 1 and len(_distinct(ids)) < len(ids):
            raise RequestError(f"candidate id {Counter(map(str, ids)).most_common(1)[0][0]!r} is repeated")
        return request

    def decode(self, data: Body) -> Request:
        """As `read`, for a request that was already answered: its ids are not checked again."""
        if isinstance(data, bytes):
            if not data.isascii():
                data.decode()  # msgspec does not look inside what it ignores, and the decision log keeps that too
            body = self._decoder.decode(data)
        else:
            body = msgspec.convert(data, self._decoder.type)
        context = self._given(body.context)
        candidates = body.candidates
        if in_rows := type(candidates) is list:
            ids = [candidate.id for candidate in candidates]
            features = self._transpose(candidates, context)
        else:
            ids = candidates.id
            features = {name: column for name, column in self._given(candidates.features).items() if column is not None}
            for name, column in features.items():
                if len(column) != len(ids):
                    _as_long_as(ids, f"features.{name}", column)
        return Request(body, ids, features, context, in_rows)

    def _given(self, values: msgspec.Struct | None) -> dict[str, Any]:
        if values is None:
            return {}
        return {name: value for name, value in zip(self._names, astuple(values), strict=True) if value is not UNSET}

    def _transpose(self, candidates: list[Any], context: dict[str, Any]) -> dict[str, Sequence[Any]]:
        columns: dict[str, Sequence[Any]] = {}
        rows = [self._no_features if c.features is None else astuple(c.features) for c in candidates]
        for feature, column in zip(self._features, zip(*rows, strict=True), strict=False):
            if _all_given(column):
                columns[feature.name] = column
            elif (absent := column.count(UNSET)) < len(column):
                shared = fill_in(feature, context, absent)
                columns[feature.name] = [shared if value is UNSET else value for value in column]
        return columns
