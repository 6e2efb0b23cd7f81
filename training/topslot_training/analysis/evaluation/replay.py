"""A logged request put to another version, and its page laid beside the one that was shown."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from topslot.api.bids import bids_of
from topslot.api.engine import Engine
from topslot.api.requests import BidType, Id
from topslot.api.scoring import Scored
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot_training.data.joins.decisions import ShownPage


class Slot(NamedTuple):
    """One slot of a logged page. The default stands for a page that showed nothing."""

    clicks: float = 0.0
    value: float = 0.0
    """What the ad that was shown was worth by its bid: for its click, or with a CPM bid for being shown."""
    expected_clicks: float = 0.0
    expected_value: float = 0.0
    """The same, as the version predicts them for the ad that it would have put there."""
    filled: bool = False
    """The version would have put some ad there."""
    same: bool = False
    propensity: float = 1.0
    assumed: bool = False
    """The page was randomised and came with no propensity, so an even draw from the candidates is assumed."""
    randomized: bool = False
    has_bids: bool = False


class Replay:
    """A call of /rank goes through the auction. One of /score has no bids, and its candidates are ranked by pctr."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._engine = scorer, Engine(scorer, Settings(models=Path(), max_candidates=sys.maxsize))

    def __call__(self, decision: ShownPage) -> list[Slot]:
        shown, has_bids = decision.response.ranked, decision.endpoint == "rank"
        if not shown:
            return [Slot(has_bids=has_bids)]
        scored = self._engine.evaluate(decision.endpoint, decision.request)
        wanted = self._auction(scored) if has_bids else self._by_pctr(scored)
        prices = _worth(scored) if has_bids else {}
        randomized, slots = decision.response.randomized is True, []
        for ad, click in zip(shown, decision.clicked, strict=True):
            choice, expected = wanted[ad.position - 1] if ad.position <= len(wanted) else (None, 0.0)
            (per_click, per_view), (expected_per_click, expected_per_view) = (
                prices.get(i, (0, 0)) for i in (ad.id, choice)
            )
            assumed = randomized and not ad.propensity
            slots.append(
                Slot(
                    clicks=click,
                    value=click * per_click + per_view,
                    expected_clicks=expected,
                    expected_value=expected * expected_per_click + expected_per_view,
                    filled=choice is not None,
                    same=choice == ad.id,
                    propensity=ad.propensity or (1 / len(scored.request.ids) if assumed else 1.0),
                    assumed=assumed,
                    randomized=randomized,
                    has_bids=has_bids,
                )
            )
        return slots

    def _auction(self, scored: Scored) -> list[tuple[Id, float]]:
        """From the top slot down: the candidate, and its probability of a click there."""
        return [(ad.id, ad.position_pctr or 0.0) for ad in self._engine.rank(scored).ranked]

    def _by_pctr(self, scored: Scored) -> list[tuple[Id, float]]:
        pctr = scored.outputs["pctr"]
        order = (-pctr).argsort(kind="stable")
        expected = np.nan_to_num(self._scorer.at_positions(scored.inputs, pctr, order.argsort() + 1))
        return [(scored.request.ids[i], expected.item(i)) for i in order.tolist()]


def _worth(scored: Scored) -> dict[Id | None, tuple[float, float]]:
    """What a click on each candidate is worth to its advertiser, and what showing it is."""
    request = scored.request
    values, rates, _ = bids_of(request, scored.outputs)
    kinds = request.column("bid_type") or [None] * len(values)
    return {
        name: (0.0, value * rate) if kind is BidType.CPM else (value, 0.0)
        for name, value, rate, kind in zip(request.ids, values, rates, kinds, strict=True)
    }
