"""Bids and click probabilities in, winners and prices out. Nothing here knows models or HTTP.

It works on plain lists: on a page's worth of ads, NumPy's cost per call outweighs the arithmetic.
"""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from random import Random
from typing import Literal, NamedTuple

import numpy as np

Pricing = Literal["gsp", "vcg", "first_price"]
Reason = Literal["below_reserve", "same_advertiser", "no_slot"]

_LONG_LIST = 150  # from here on NumPy sorts faster


class Rules(NamedTuple):
    slots: int | None = None
    reserve: float = 0.0
    pricing: Pricing = "gsp"


class Allocation(NamedTuple):
    """Candidates are named by their index in the request."""

    winners: list[int]
    """From the top slot down."""
    prices: list[float]
    """Per click, one for each winner."""
    eligible: list[int]
    """All who could have had a slot, best first."""
    dropped: dict[Reason, list[int]]
    scores: list[float]
    """One for each candidate."""


def run_auction(
    ids: Sequence[str | int],
    values: Sequence[float],
    pctr: Sequence[float],
    curve: Sequence[float],
    rules: Rules,
    advertisers: Sequence[Hashable] | None = None,
) -> Allocation:
    """Rank by value per click times pctr. With `advertisers`, keep only the best candidate of each."""
    slots, reserve, pricing = rules
    scores = list(map(mul, values, pctr))
    order = _best_first(scores, ids)
    dropped: dict[Reason, list[int]] = {}
    if reserve:
        dropped["below_reserve"] = [i for i in order if values[i] < reserve]
        order = [i for i in order if values[i] >= reserve]
    if advertisers is not None:
        order, dropped["same_advertiser"] = _first_of_each(order, advertisers)
    winners = order[:slots]
    if len(winners) < len(order):
        dropped["no_slot"] = order[slots:]
    if pricing == "first_price":
        return Allocation(winners, [values[i] for i in winners], order, dropped, scores)
    below = [scores[i] for i in order[1 : len(winners) + 1]] + [0.0]
    prices = [  # kept between the reserve and the value; calls of min and max would take twice as long
        reserve if (least := rival / pctr[i]) < reserve else least if least < values[i] else values[i]
        for i, rival in zip(winners, below, strict=False)
    ]
    if pricing == "vcg":
        for slot, price in enumerate(_vcg(below, [pctr[i] for i in winners[: len(curve)]], curve, reserve)):
            prices[slot] = min(max(price, reserve), prices[slot])  # these bounds only undo rounding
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


def _vcg(below: list[float], pctr: list[float], curve: Sequence[float], reserve: float) -> list[float]:
    """Each step up the curve is paid at the least bid that would still have won it."""
    attention = list(accumulate(curve[: len(pctr)], min))  # prices need a curve that never rises
    steps = [upper - lower for upper, lower in pairwise([*attention, 0.0])]
    return [
        sum(steps[j] * max(below[j] / pctr[k], reserve) for j in range(k, len(pctr))) / attention[k]
        for k in range(len(pctr))
    ]


def shuffle(allocation: Allocation, reserve: float, random: Random) -> Allocation:
    """Fill the same slots at random from the eligible. No bid won them, so they cost the reserve."""
    order, slots = random.sample(allocation.eligible, len(allocation.eligible)), len(allocation.winners)
    dropped: dict[Reason, list[int]] = {**allocation.dropped, "no_slot": order[slots:]}
    return allocation._replace(winners=order[:slots], prices=[reserve] * slots, dropped=dropped)


def propensities(allocation: Allocation, share: float) -> list[float]:
    """The chance of each winner being in its slot, when `share` of pages are shuffled."""
    winners, eligible = allocation.winners, allocation.eligible
    return [
        (1 - share) * (i == by_merit) + share / len(eligible) for i, by_merit in zip(winners, eligible, strict=False)
    ]
