"""Bids in, winners and prices out. Nothing here knows models or HTTP.

It works on plain lists: on a page's worth of ads, NumPy's cost per call outweighs the arithmetic.
"""

from collections.abc import Hashable, Sequence
from enum import StrEnum
from itertools import accumulate, pairwise
from operator import mul
from random import Random
from typing import NamedTuple

import numpy as np

_LONG_LIST = 150  # from here on NumPy sorts faster
_ROUNDING = 1 - 1e-7  # this close under its reserve, a value is taken to equal it: float32 rounds by up to 6e-8


class Pricing(StrEnum):
    """How the winners' prices are set."""

    GSP = "gsp"
    VCG = "vcg"
    FIRST_PRICE = "first_price"


class Reason(StrEnum):
    """Why a candidate was not ranked."""

    BELOW_RESERVE = "below_reserve"
    SAME_ADVERTISER = "same_advertiser"
    NO_SLOT = "no_slot"


class Bids(NamedTuple):
    """One entry for each candidate. Each pays for a unit of its own, such as a click or a thousand views."""

    values: Sequence[float]
    """The most that it pays for a unit."""
    rates: Sequence[float]
    """The units that one view in the top slot is expected to bring."""
    reserves: Sequence[float]
    """The least that it pays for a unit."""

    def scores(self) -> list[float]:
        return list(map(mul, self.values, self.rates, strict=True))


class Allocation(NamedTuple):
    """Candidates are named by their index in the request."""

    winners: list[int]
    """From the top slot down."""
    prices: list[float]
    """One for each winner, for its own unit."""
    eligible: list[int]
    """All who could have had a slot, best first."""
    dropped: dict[Reason, list[int]]
    scores: list[float]
    """One for each candidate."""


def run_auction(
    ids: Sequence[str | int],
    bids: Bids,
    curve: Sequence[float],
    slots: int | None = None,
    pricing: Pricing = Pricing.GSP,
    advertisers: Sequence[Hashable] | None = None,
) -> Allocation:
    """Rank by value times rate. With `advertisers`, keep only the best candidate of each."""
    values, rates, reserves = bids
    scores = bids.scores()
    order = _best_first(scores, ids)
    dropped: dict[Reason, list[int]] = {}
    if any(reserves) and (too_low := [i for i in order if values[i] < reserves[i] * _ROUNDING]):
        dropped[Reason.BELOW_RESERVE], out = too_low, set(too_low)
        order = [i for i in order if i not in out]
    if advertisers is not None:
        order, dropped[Reason.SAME_ADVERTISER] = _first_of_each(order, advertisers)
    winners = order[:slots]
    if len(winners) < len(order):
        dropped[Reason.NO_SLOT] = order[slots:]
    if pricing == Pricing.FIRST_PRICE:
        return Allocation(winners, [max(values[i], reserves[i]) for i in winners], order, dropped, scores)
    below = [scores[i] for i in order[1 : len(winners) + 1]] + [0.0]
    prices = []
    for i, rival in zip(winners, below, strict=False):  # calls of min and max would take twice as long
        least = rival / rates[i]
        price = least if least < values[i] else values[i]
        prices.append(price if price > reserves[i] else reserves[i])
    if pricing == Pricing.VCG:
        for slot, price in enumerate(_vcg(winners[: len(curve)], below, bids, curve)):
            prices[slot] = min(max(price, reserves[winners[slot]]), prices[slot])  # these bounds only undo rounding
    return Allocation(winners, prices, order, dropped, scores)


def _best_first(scores: list[float], ids: Sequence[str | int]) -> list[int]:
    """Ties go to the id that sorts first as text, so that the order of a request changes nothing."""
    if len(scores) > _LONG_LIST:
        array = np.array(scores)
        by_score = (-array).argsort()
        if np.diff(array[by_score]).all():
            return list(by_score.tolist())
    order = list(range(len(scores)))
    if len(set(scores)) < len(scores):
        order.sort(key=list(map(str, ids)).__getitem__)
    order.sort(key=scores.__getitem__, reverse=True)
    return order


def _first_of_each(order: list[int], advertisers: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """Each advertiser's first, and the rest. A candidate that names no advertiser competes with nobody."""
    firsts: dict[Hashable, int] = {}
    kept: list[int] = []
    rest: list[int] = []
    for i in order:
        (kept if advertisers[i] is None or firsts.setdefault(advertisers[i], i) == i else rest).append(i)
    return kept, rest


def _vcg(winners: list[int], below: list[float], bids: Bids, curve: Sequence[float]) -> list[float]:
    """Each step up the curve is paid at the least value that would still have won it."""
    examination = list(accumulate(curve[: len(winners)], min))  # prices need a curve that never rises
    steps = [upper - lower for upper, lower in pairwise([*examination, 0.0])]
    return [
        sum(steps[j] * max(below[j] / bids.rates[i], bids.reserves[i]) for j in range(k, len(winners))) / examination[k]
        for k, i in enumerate(winners)
    ]


def shuffle(allocation: Allocation, reserves: Sequence[float], random: Random) -> Allocation:
    """Fill the same slots at random from the eligible. No bid won them, so each costs its reserve."""
    order, slots = random.sample(allocation.eligible, len(allocation.eligible)), len(allocation.winners)
    dropped: dict[Reason, list[int]] = {**allocation.dropped, Reason.NO_SLOT: order[slots:]}
    return allocation._replace(winners=order[:slots], prices=[reserves[i] for i in order[:slots]], dropped=dropped)


def propensities(allocation: Allocation, share: float) -> list[float]:
    """The probability of each winner being in its slot, when `share` of pages are shuffled."""
    winners, eligible = allocation.winners, allocation.eligible
    return [
        (1 - share) * (i == by_merit) + share / len(eligible) for i, by_merit in zip(winners, eligible, strict=False)
    ]
