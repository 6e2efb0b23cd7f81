"""A request's bids of every type, put on the one scale that the auction ranks by."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from topslot.api.requests import BidType, Request
from topslot.auction import Bids
from topslot.errors import RequestError
from topslot.features.encoder import Columns, Encoder
from topslot.features.kinds import categorical
from topslot.features.tables import ADVERTISER
from topslot.features.text import join, polynomial_hashes
from topslot.types import Floats

VIEWS_PER_CPM = 1000

_NEEDS = {BidType.CPA: ["pcvr"], BidType.ROAS: ["pcvr", "expected_value"]}
_LEARNED_FROM = {"pcvr": "conversion", "expected_value": "value"}


def bids_of(request: Request, outputs: Mapping[str, Floats]) -> Bids:
    """A CPM bid pays for a thousand views, and every other type for a click."""
    values, pctr = list(request.column("bid") or ()), outputs["pctr"].tolist()
    rates, reserves = pctr, [request.body.reserve or 0.0] * len(pctr)
    if (kinds := request.column("bid_type")) and (used := set(kinds) - {None, BidType.CPC}):
        _require_outputs(request, kinds, used, outputs)
        rates = pctr.copy()
        outcomes = {name: outputs[name].tolist() for name in _LEARNED_FROM if name in outputs}
        for i, kind in enumerate(kinds):
            if kind is BidType.CPA:
                values[i] *= outcomes["pcvr"][i]
            elif kind is BidType.ROAS:
                values[i] = outcomes["pcvr"][i] * outcomes["expected_value"][i] / values[i] if values[i] else inf
            elif kind is BidType.CPM:
                rates[i] = 1 / VIEWS_PER_CPM
                reserves[i] *= pctr[i] * VIEWS_PER_CPM  # what the reserve of a click would earn from these views
        _require_finite(request, values)
    if (multipliers := request.column("multiplier")) and multipliers.count(None) < len(multipliers):
        values = [value if by is None else value * by for value, by in zip(values, multipliers, strict=True)]
        _require_finite(request, values)
    if (own := request.column("reserve")) and any(own):
        reserves = [max(shared, its or 0.0) for shared, its in zip(reserves, own, strict=True)]
    return Bids(values, rates, reserves)


def advertisers_of(request: Request, columns: Columns, encoder: Encoder) -> list[int | None]:
    """The hash of each candidate's advertiser: the key beside its bid, or else its feature, or else its table's."""
    hashes = np.zeros(len(request.ids), np.uint64)
    if not len(hashes):
        return []
    given = [request.column(ADVERTISER), columns.get(ADVERTISER, [request.context.get(ADVERTISER)])]
    sources = [polynomial_hashes(join(column)) for column in given if column]
    for table, stored in zip(encoder.schema.tables, encoder.tables, strict=True):
        if ADVERTISER in table.columns:
            key = encoder.schema.feature(table.key)
            rows = stored.rows_of(categorical.parse([key], [columns[key.name]])[0].values)
            sources += [
                column.values for name, column, _ in stored.take(rows) if name == ADVERTISER and column.sizes is None
            ]
    for source in sources:
        hashes = np.where(hashes, hashes, source)
    return [value or None for value in hashes.tolist()]


def _require_outputs(request: Request, kinds: Sequence[Any], used: set[BidType], outputs: Mapping[str, Any]) -> None:
    for kind, names in _NEEDS.items():
        for name in names:
            if kind in used and name not in outputs:
                raise RequestError(
                    f"candidate {request.ids[kinds.index(kind)]!r} has a `{kind}` bid, but this model has no {name}: "
                    f"train it with a `{_LEARNED_FROM[name]}` column"
                )


def _require_finite(request: Request, values: list[float]) -> None:
    if inf in values:
        raise RequestError(
            f"candidate {request.ids[values.index(inf)]!r} would pay without limit: "
            "a `roas` bid must be above 0, and a bid times its multiplier must be finite"
        )
