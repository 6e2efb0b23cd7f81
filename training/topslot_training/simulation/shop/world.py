"""A shop as time passes: who visits, which ads are eligible, and how probable a click and an order really are."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from topslot.types import Floats, Ints
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop.catalogue import BRANDS, NO_WORD, Catalogue, draw_ranks
from topslot_training.simulation.shop.words import PRODUCTS

CANDIDATES = 16
NO_BRAND = -1
DEVICES = {"mobile": 0.6, "desktop": 0.3, "tablet": 0.1}
PLACEMENTS = {"search": 0.55, "grid": 0.25, "carousel": 0.2}
"""Each with its share of the pages."""

_HISTORY = 10
_DRIFT_DAYS = 5  # how long an ad's or a brand's rise or fall takes to fade to 1/e
_AD_DRIFT, _BRAND_DRIFT = 0.3, 0.2  # standard deviations, in logits


class Visits(NamedTuple):
    """Arrays of one entry for each page."""

    day: Floats
    """The time, in days from the start of the log."""
    user: Ints
    placement: Ints
    device: Ints
    query: Ints
    history: Ints
    """[page, click]: the brands that the user has clicked, the latest last, after `NO_BRAND` for none."""
    ads: Ints
    """[page, candidate], in a random order."""


class Shop:
    """The state of a shop: its shoppers' histories, and the drift of its ads and brands."""

    def __init__(self, settings: ShopSettings) -> None:
        self.random = random = np.random.default_rng(settings.seed)
        catalogue = Catalogue(settings, random)
        self.ads, self.queries = catalogue.ads, catalogue.queries
        users = max(50, settings.pages // 5)
        self._activity = random.lognormal(0, 1, users)
        self._user_effect = random.normal(0, 0.3, users)
        self._user_category = random.integers(len(PRODUCTS), size=users)
        self._histories = random.choice(self.ads.brand, (users, _HISTORY))
        self._histories[np.arange(_HISTORY) < random.integers(_HISTORY + 1, size=(users, 1))] = NO_BRAND
        self._device_by_category = random.normal(0, 0.2, (len(DEVICES), len(PRODUCTS)))
        self._ad_drift = random.normal(0, _AD_DRIFT, len(self.ads.brand))
        self._brand_drift = random.normal(0, _BRAND_DRIFT, BRANDS)

    def visits(self, days: Floats) -> Visits:
        """Pages at these times, which are in order and close together."""
        random, count = self.random, len(days)
        user = random.choice(len(self._activity), count, p=self._activity / self._activity.sum())
        query = draw_ranks(random, len(self.queries.category), (count, 8))
        # Of a few queries, a shopper picks the first in their favourite category, so brands come up again.
        query = query[np.arange(count), (self.queries.category[query] == self._user_category[user, None]).argmax(1)]
        placement = random.choice(len(PLACEMENTS), count, p=list(PLACEMENTS.values()))
        device = random.choice(len(DEVICES), count, p=list(DEVICES.values()))
        ads = self._retrieve(self.queries.category[query], days[0])
        return Visits(days, user, placement, device, query, self._histories[user], ads)

    def word_overlap(self, visits: Visits) -> Floats:
        """[page, candidate]: the share of the query's words that the title holds."""
        query, title = self.queries.words[visits.query], self.ads.words[visits.ads]
        found = (query[:, None, :, None] == title[:, :, None, :]).any(3).sum(2)
        return np.asarray(found / (query != NO_WORD).sum(1, keepdims=True))

    def true_ctr(self, visits: Visits) -> Floats:
        """[page, candidate], in the top slot."""
        ads, brand = visits.ads, self.ads.brand[visits.ads]
        page = (
            self._user_effect[visits.user]
            + self.queries.click_effect[visits.query]
            + np.array([0, -0.15, -0.5])[visits.placement]
            + 0.15 * np.sin(2 * np.pi * visits.day)
        )
        similarity = np.einsum("ps,pcs->pc", self.queries.style[visits.query], self.ads.style[ads])
        recency = 0.85 ** np.arange(_HISTORY)[::-1]
        loyalty = np.log1p(2 * (brand[:, :, None] == visits.history[:, None, :]) @ recency)
        novelty = np.exp(self.ads.first_day[ads] - visits.day[:, None])
        ad = self.ads.click_effect[ads] + self._ad_drift[ads] + self._brand_drift[brand] + 0.3 * novelty
        pair = self._device_by_category[visits.device[:, None], self.ads.category[ads]]
        relevance = 1.8 * self.word_overlap(visits) + 0.18 * similarity + 0.8 * loyalty
        return np.asarray(expit(-3.2 + page[:, None] + ad + pair + relevance))

    def true_cvr(self, visits: Visits) -> Floats:
        """[page, candidate]: that a click ever brings an order."""
        device = np.array([-0.15, 0.25, 0])[visits.device, None]
        return np.asarray(expit(-2 + self.ads.order_effect[visits.ads] + 0.8 * self.word_overlap(visits) + device))

    def remember(self, users: Ints, ads: Ints) -> None:
        """Add these clicks, in order, to their users' histories."""
        for user, brand in zip(users, self.ads.brand[ads], strict=True):
            self._histories[user] = [*self._histories[user, 1:], brand]

    def drift(self, days: float) -> None:
        """Let time pass."""
        kept = np.exp(-days / _DRIFT_DAYS)
        for effects, deviation in ((self._ad_drift, _AD_DRIFT), (self._brand_drift, _BRAND_DRIFT)):
            effects[:] = kept * effects + self.random.normal(0, deviation * np.sqrt(1 - kept**2), len(effects))

    def _retrieve(self, category: Ints, day: float) -> Ints:
        """Distinct live ads, mostly of each page's category: they are laid in a ring by category, and a page
        walks round it in random steps from just before its own."""
        random = self.random
        live = random.permutation(np.flatnonzero((self.ads.first_day <= day) & (day < self.ads.last_day)))
        ring = live[self.ads.category[live].argsort(kind="stable")]
        longest_step = max(2, 5 * len(ring) // (2 * len(PRODUCTS) * CANDIDATES))
        steps = random.integers(1, longest_step + 1, (len(category), CANDIDATES)).cumsum(1)
        start = np.searchsorted(self.ads.category[ring], category) - 2 * longest_step
        return random.permuted(ring[(start[:, None] + steps) % len(ring)], axis=1)
