"""A search-ads marketplace: who bids on what, how good each ad really is, and how users react."""

from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy.special import expit, logit

from topslot.types import Bools, Floats, Ints
from topslot_training.simulation.settings import MarketSettings
from topslot_training.simulation.users import make_users
from topslot_training.stats.click_models.pages import Relevance

DEVICES = ["mobile", "desktop", "tablet"]
_TOPICS = 20
_PRIOR_VIEWS, _PRIOR_CTR = 10, 0.05


class Auctions(NamedTuple):
    """Searches, each with the ads that may be shown."""

    pairs: Ints
    """[auction, candidate]: the eligible (keyword, ad) pairs."""
    devices: Ints
    hidden: Floats
    """[auction, candidate]: what the private signal adds to the click's logit."""


class Market:
    """The hidden truth of a search-ads market, and the running CTRs that its old ranker goes by."""

    def __init__(self, settings: MarketSettings) -> None:
        self.settings = settings
        self.random = random = np.random.default_rng(settings.seed)
        self._clicking = torch.Generator().manual_seed(settings.seed)
        self._users = make_users(settings.users, settings.slots, settings.decay)
        self.candidates = max(16, 2 * settings.slots)
        self._pool = pool = self.candidates if settings.frozen else self.candidates * 3 // 2
        keywords, ads = settings.keywords, max(2 * settings.keywords, pool)
        keyword = np.arange(keywords).repeat(pool)
        ad = np.concatenate([random.choice(ads, pool, replace=False) for _ in range(keywords)])
        advertiser = random.integers(ads // 10, size=ads)[ad]

        def effect(ids: Ints, deviation: float = 1.0) -> Floats:
            return random.normal(0, deviation, int(ids.max()) + 1).take(ids)

        pair = np.arange(len(ad))
        match, speed, price = effect(pair), effect(ad), effect(pair)
        quality = 0.3 * match + settings.nonlinear * (0.5 * np.tanh(2 * speed) - 0.3 * price**2 + 0.3 * match * speed)
        quality += sum(effect(ids, settings.id_spread) for ids in (keyword, ad, advertiser, pair))
        self._click_logit = logit(settings.base_ctr) + quality
        self._device_logit = np.array([0.1, -0.1, -0.25])
        self._cvr = expit(-2 + 0.5 * quality - 0.25 * price + effect(advertiser, 0.35) + effect(ad, 0.15))
        self._satisfaction = expit(effect(ad, 0.8))
        self.bids = np.exp(effect(ad, 0.35)).round(2)
        self._popularity = 1 / np.arange(3, keywords + 3) ** 0.9
        self._views, self._clicks = np.zeros(len(ad), np.int64), np.zeros(len(ad))
        ids = {"keyword": keyword, "topic": keyword % _TOPICS, "ad_id": ad, "advertiser": advertiser}
        prefixes = {"keyword": "kw", "topic": "t", "ad_id": "ad", "advertiser": "adv"}
        self._catalogue = pl.DataFrame(
            ids | {"text_match": match.round(3), "page_speed": speed.round(3), "price_gap": price.round(3)}
        ).with_columns((prefix + pl.col(name).cast(pl.String)).alias(name) for name, prefix in prefixes.items())

    def draw(self, count: int) -> Auctions:
        keywords = self.random.choice(len(self._popularity), count, p=self._popularity / self._popularity.sum())
        eligible = self.random.random((count, self._pool)).argsort(1)[:, : self.candidates]
        devices = self.random.choice(len(DEVICES), count, p=[0.6, 0.3, 0.1])
        hidden = self.random.normal(0, self.settings.private, eligible.shape)
        return Auctions(keywords[:, None] * self._pool + eligible, devices, hidden)

    def history(self, pairs: Ints) -> tuple[Floats, Ints]:
        """Each pair's running CTR, position bias and all, and its views."""
        views = self._views[pairs]
        return (self._clicks[pairs] + _PRIOR_VIEWS * _PRIOR_CTR) / (views + _PRIOR_VIEWS), views

    def remember(self, pairs: Ints, clicks: Bools) -> None:
        np.add.at(self._views, pairs, 1)
        np.add.at(self._clicks, pairs, clicks.astype(float))

    def true_ctr(self, pairs: Ints, devices: Ints) -> Floats:
        """In the top slot, on average over the private signal."""
        points, weights = np.polynomial.hermite_e.hermegauss(15)
        logits = self._click_logit[pairs] + self._device_logit[devices][:, None]
        attraction = expit(logits[..., None] + self.settings.private * points) @ weights / weights.sum()
        return self.click_probabilities(attraction.reshape(-1, 1), pairs.reshape(-1, 1))[:, 0].reshape(pairs.shape)

    def true_cvr(self, pairs: Ints) -> Floats:
        return np.asarray(self._cvr[pairs])

    def click_probabilities(self, attraction: Floats, pairs: Ints) -> Floats:
        """[page, slot]: the probability of a click on pages of these attractions."""
        with torch.no_grad():
            probabilities = self._users.marginal(self._relevance(attraction, pairs))
        return probabilities.numpy().T[:, : pairs.shape[1]].astype(float)

    def react(self, auctions: Auctions, shown: Ints) -> tuple[Bools, Bools]:
        """Clicks and conversions on pages that show these candidates, by their index in each auction."""
        pairs, hidden = np.take_along_axis(auctions.pairs, shown, 1), np.take_along_axis(auctions.hidden, shown, 1)
        attraction = expit(self._click_logit[pairs] + self._device_logit[auctions.devices][:, None] + hidden)
        clicks = self._users.sample(self._relevance(attraction, pairs), self._clicking).numpy().T > 0
        return clicks, clicks & (self.random.random(pairs.shape) < self._cvr[pairs])

    def rows(self, pairs: Ints, devices: Ints, history: tuple[Floats, Ints]) -> pl.DataFrame:
        """One row of features for each cell of `pairs`."""
        return self._catalogue[pairs.ravel()].with_columns(
            device=pl.Series(DEVICES).gather(devices.repeat(pairs.shape[1])),
            hist_ctr=history[0].ravel().round(5),
            hist_views=history[1].ravel(),
            bid=self.bids[pairs.ravel()],
        )

    def _relevance(self, attraction: Floats, pairs: Ints) -> Relevance:
        padding = ((0, self.settings.slots - pairs.shape[1]), (0, 0))
        parts = (attraction, self._satisfaction[pairs])
        return Relevance(*(torch.from_numpy(np.pad(part.T, padding).astype(np.float32)) for part in parts))
