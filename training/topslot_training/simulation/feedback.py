"""A market's log under a ranker that learns from its own biased clicks, and the truth to judge by."""

from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.simulation.files import write_files
from topslot_training.simulation.market import Auctions, Market
from topslot_training.simulation.settings import MarketSettings

_START = np.datetime64(datetime(2026, 3, 1), "ms")
_UNLOGGED_DAYS = 3
_TRUTH_AUCTIONS = 3000
_RANKER_NOISE = 0.25

CONFIG = """\
[columns]
click = "click"
position = "position"
request = "request_id"
time = "time"
ad = "ad_id"
query = "keyword"
randomized = "randomized"
conversion = "conversion"

[features]
categorical = ["keyword", "topic", "device", "ad_id", "advertiser"]
numeric = ["text_match", "page_speed", "price_gap", "hist_ctr", "hist_views"]
context = ["keyword", "topic", "device"]
"""


@dataclass(frozen=True)
class Simulation:
    """A market, its log and its truth."""

    market: Market
    log: pl.DataFrame
    auctions: pl.DataFrame
    """Later auctions, every eligible ad, with `true_ctr` and `true_cvr`."""
    curve: list[float]
    """The click rate of a typical ad in each slot among others like it, relative to the top."""

    def write(self, folder: Path) -> list[str]:
        """Returns the names of the files."""
        truth = {"examination": self.curve, "settings": asdict(self.market.settings)}
        return write_files(folder, {"log": self.log, "auctions": self.auctions}, CONFIG, truth)


def simulate(settings: MarketSettings) -> Simulation:
    settings.check()
    market = Market(settings)
    total = settings.pages * (settings.days + _UNLOGGED_DAYS) // settings.days
    minutes = (np.arange(total) - total + settings.pages) * (settings.days * 1440 / settings.pages)
    auctions = market.draw(total)
    randomized = market.random.random(total) < settings.random_share * (not settings.frozen)
    periods = np.split(np.arange(total), np.flatnonzero(np.diff(minutes // settings.update_minutes)) + 1)
    shown = []
    for period in periods:
        batch = Auctions._make(values[period] for values in auctions)
        slots = _rank(market, batch)
        slots[randomized[period]] = np.arange(settings.slots)  # candidates are drawn in a random order
        pairs = np.take_along_axis(batch.pairs, slots, 1)
        clicks, conversions = market.react(batch, slots)
        shown.append((pairs, *market.history(pairs), clicks, conversions))
        market.remember(pairs, clicks)
    logged = slice(total - settings.pages, None)
    pairs, ctr, views, clicks, conversions = (np.concatenate(part)[logged] for part in zip(*shown, strict=True))
    pages = {
        "time": _START + (minutes[logged] * 60_000).astype("timedelta64[ms]"),
        "request_id": np.arange(settings.pages),
        "randomized": randomized[logged],
    }
    log = market.rows(pairs, auctions.devices[logged], (ctr, views)).select(
        *(pl.Series(name, values.repeat(settings.slots)) for name, values in pages.items()),
        pl.all(),
        position=np.tile(np.arange(1, settings.slots + 1), settings.pages),
        click=clicks.ravel().astype(np.int8),
        conversion=conversions.ravel().astype(np.int8),
    )
    typical = market.true_ctr(pairs, auctions.devices[logged]).mean()
    rates = market.click_probabilities(np.full(pairs[:1].shape, typical), pairs[:1])[0]
    return Simulation(market, log, truth(market, market.draw(_TRUTH_AUCTIONS)), (rates / rates[0]).tolist())


def truth(market: Market, auctions: Auctions) -> pl.DataFrame:
    pairs, devices, _ = auctions
    return market.rows(pairs, devices, market.history(pairs)).select(
        pl.Series("request_id", np.arange(len(pairs)).repeat(pairs.shape[1])),
        pl.all(),
        true_ctr=market.true_ctr(pairs, devices).ravel(),
        true_cvr=market.true_cvr(pairs).ravel(),
    )


def _rank(market: Market, auctions: Auctions) -> Ints:
    """The old ranker: bid times the running CTR, with some noise and whatever it knows privately."""
    scores: Floats = np.log(market.bids[auctions.pairs]) + 1e-9 * auctions.pairs
    if market.settings.frozen:
        scores += np.log(market.true_ctr(auctions.pairs, np.zeros_like(auctions.devices)))
    else:
        noise = market.random.normal(0, _RANKER_NOISE, scores.shape)
        scores += np.log(market.history(auctions.pairs)[0]) + noise + auctions.hidden
    return (-scores).argsort(1)[:, : market.settings.slots]
