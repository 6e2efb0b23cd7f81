"""A market's users in front of a live ranker, with the events that an ad server would record."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Ints
from topslot_training.simulation.market import Auctions, Market

_CONTEXT = ["keyword", "topic", "device"]


class Day(NamedTuple):
    events: pl.DataFrame
    value: float
    """The expected bid value of a page's clicks, as the pages were filled."""
    best_value: float
    """The same, had they been filled by true CTR."""
    pairs: Ints
    clicks: np.ndarray


def play(market: Market, auctions: Auctions, rank: Callable[[bytes], bytes], prefix: str) -> Day:
    """`rank` takes the body of a /rank request and gives that of its answer."""
    rows = market.rows(auctions.pairs, auctions.devices, market.history(auctions.pairs))
    shown = []
    for page, ads in enumerate(rows.iter_slices(market.candidates)):
        columns = ads.to_dict(as_series=False)
        context = {name: columns.pop(name)[0] for name in _CONTEXT}
        candidates = {"id": columns["ad_id"], "bid": columns.pop("bid"), "features": columns}
        body = {
            "request_id": f"{prefix}{page}",
            "slots": market.settings.slots,
            "context": context,
            "candidates": candidates,
        }
        shown.append([columns["ad_id"].index(ad["id"]) for ad in json.loads(rank(json.dumps(body).encode()))["ranked"]])
    slots = np.array(shown)
    clicks, conversions = market.react(auctions, slots)
    names = np.take_along_axis(rows["ad_id"].to_numpy().reshape(auctions.pairs.shape), slots, 1)
    events = [
        (f"{prefix}{page}", names[page, slot], kind)
        for kind, happened in (("click", clicks), ("conversion", conversions))
        for page, slot in np.argwhere(happened)
    ]
    truth = market.true_ctr(auctions.pairs, auctions.devices)

    def value(chosen: Ints) -> float:
        pairs = np.take_along_axis(auctions.pairs, chosen, 1)
        return float(
            (market.bids[pairs] * market.click_probabilities(np.take_along_axis(truth, chosen, 1), pairs)).sum(1).mean()
        )

    best = (-market.bids[auctions.pairs] * truth).argsort(1)[:, : slots.shape[1]]
    frame = pl.DataFrame(events, dict.fromkeys(["request_id", "id", "event"], pl.String), orient="row")
    return Day(frame, value(slots), value(best), np.take_along_axis(auctions.pairs, slots, 1), clicks)
