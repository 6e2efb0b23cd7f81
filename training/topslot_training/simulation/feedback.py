"""A market's log under a ranker that learns from its own biased clicks, and the truth to judge by."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from topslot.errors import ConfigError
from topslot.types import Floats, Ints
from topslot_training.simulation.market import Auctions, Market
from topslot_training.simulation.settings import MarketSettings
from topslot_training.stats.click_models import CLICK_MODELS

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
    market: Market
    log: pl.DataFrame
    auctions: pl.DataFrame
    """Later auctions, every eligible ad, with `true_ctr` and `true_cvr`."""
    curve: list[float]
    """The click rate of a typical ad in each slot among others like it, relative to the top."""

    def write(self, folder: Path) -> None:
        """Never over an existing file."""
        names = ["log.parquet", "auctions.parquet", "config.toml", "truth.json"]
        if taken := [name for name in names if (folder / name).exists()]:
            raise ConfigError(f"{folder / taken[0]} exists: choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        self.log.write_parquet(folder / "log.parquet")
        self.auctions.write_parquet(folder / "auctions.parquet")
        (folder / "config.toml").write_text(CONFIG)
        truth = {"examination": self.curve, "settings": asdict(self.market.settings)}
        (folder / "truth.json").write_text(json.dumps(truth, indent=2))


def simulate(settings: MarketSettings) -> Simulation:
    _check(settings)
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
    chances = market.click_chances(np.full(pairs[:1].shape, typical), pairs[:1])[0]
    return Simulation(market, log, truth(market, market.draw(_TRUTH_AUCTIONS)), (chances / chances[0]).tolist())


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


def _check(settings: MarketSettings) -> None:
    if settings.users not in CLICK_MODELS:
        raise ConfigError(f"users must be one of {', '.join(CLICK_MODELS)}")
    for name in ("pages", "days", "keywords", "slots", "update_minutes"):
        if getattr(settings, name) < 1:
            raise ConfigError(f"{name} must be at least 1")
    if not (0 < settings.base_ctr < 1 and 0 <= settings.random_share <= 1):
        raise ConfigError("base_ctr and random_share must lie between 0 and 1")
    if min(settings.private, settings.id_spread, settings.seed) < 0:
        raise ConfigError("private, id_spread and seed cannot be negative")
