"""Bids and click probabilities in, winners and prices out. Nothing here knows models or HTTP."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from topslot.types import Bools, Floats, Ints

Pricing = Literal["gsp", "vcg", "first_price"]
Reason = Literal["below_reserve", "same_advertiser", "no_slot"]


class Rules(NamedTuple):
    slots: int | None = None
    reserve: float = 0.0
    pricing: Pricing = "gsp"


class Allocation(NamedTuple):
    """Candidates are named by their index in the request."""

    winners: Ints
    """From the top slot down."""
    prices: Floats
    """Per click, one for each winner."""
    eligible: Ints
    """All who could have had a slot, best first."""
    dropped: dict[Reason, Ints]


def run_auction(
    ids: Sequence[str | int],
    values: Floats,
    pctr: Floats,
    curve: Floats,
    rules: Rules,
    advertisers: Sequence[Hashable] | None = None,
) -> Allocation:
    """Rank by value per click times pctr. With `advertisers`, keep only the best candidate of each."""
    scores = values * pctr
    order = _best_first(scores, ids)
    dropped: dict[Reason, Ints] = {}
    if rules.reserve:
        enough = values[order] >= rules.reserve
        order, dropped["below_reserve"] = order[enough], order[~enough]
    if advertisers is not None:
        best = _first_of_each([advertisers[i] for i in order.tolist()])
        order, dropped["same_advertiser"] = order[best], order[~best]
    winners = order[: rules.slots]
    dropped["no_slot"] = order[len(winners) :]
    prices = values[winners]
    if rules.pricing != "first_price":
        below = np.zeros(len(winners))
        below[: len(order) - 1] = scores[order[1 : len(winners) + 1]]
        quality = pctr[winners]
        owed = np.maximum(below / quality, rules.reserve)
        if rules.pricing == "vcg":
            known = min(len(curve), len(winners))
            vcg = _vcg(below[:known], quality[:known], curve[:known], rules.reserve)
            owed[:known] = vcg.clip(rules.reserve, owed[:known])  # these bounds only undo rounding
        prices = np.minimum(owed, prices)
    return Allocation(winners, prices, order, dropped)


def _best_first(scores: Floats, ids: Sequence[str | int]) -> Ints:
    """Ties go to the id that sorts first as text, so that the order of a request changes nothing."""
    order = (-scores).argsort()
    ranked = scores[order]
    if np.count_nonzero(ranked[1:] == ranked[:-1]):
        texts = list(map(str, ids))
        order = np.array(sorted(range(len(ids)), key=texts.__getitem__))
        order = order[(-scores[order]).argsort(kind="stable")]
    return order


def _first_of_each(advertisers: list[Hashable]) -> Bools:
    """A candidate that names no advertiser competes with nobody."""
    firsts: dict[Hashable, int] = {}
    return np.array([name is None or firsts.setdefault(name, i) == i for i, name in enumerate(advertisers)], bool)


def _vcg(below: Floats, quality: Floats, curve: Floats, reserve: float) -> Floats:
    """Each step up the curve is paid at the least bid that would still have won it."""
    attention = np.minimum.accumulate(curve)  # prices need a curve that never rises
    steps = attention - np.append(attention[1:], 0)
    shares = np.triu(steps / attention[:, None])
    with np.errstate(over="ignore"):
        thresholds = np.maximum(np.triu(below / quality[:, None]), reserve)
    prices: Floats = (shares * thresholds).sum(1)
    return prices


def shuffle(allocation: Allocation, reserve: float, random: np.random.Generator) -> Allocation:
    """Fill the same slots at random from the eligible. No bid won them, so they cost the reserve."""
    order, slots = random.permutation(allocation.eligible), len(allocation.winners)
    dropped: dict[Reason, Ints] = {**allocation.dropped, "no_slot": order[slots:]}
    return Allocation(order[:slots], np.full(slots, reserve), allocation.eligible, dropped)


def propensities(allocation: Allocation, share: float) -> Floats:
    """The chance of each winner being in its slot, when `share` of pages are shuffled."""
    by_merit = allocation.winners == allocation.eligible[: len(allocation.winners)]
    chances: Floats = (1 - share) * by_merit + share / max(len(allocation.eligible), 1)
    return chances
