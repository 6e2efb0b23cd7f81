"""Whether pcvr keeps its level when orders come late, and follows a rate that doubles."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from gate import START, market_of
from harness import run_parts, show
from topslot_training import predict, train
from topslot_training.simulation.settings import MarketSettings

DAYS, LATER_DAYS, CLICKS_A_DAY = 14, 5, 1000
SEEDS = (21, 22, 23)
DELAYS = {
    "log-normal": lambda random, count: random.lognormal(0, 1, count),
    "exponential": lambda random, count: random.exponential(1, count),
    "Weibull, shape 0.7": lambda random, count: random.weibull(0.7, count),
    "gamma, shape 3": lambda random, count: random.gamma(3, 1, count),
    "a third within minutes": lambda random, count: random.lognormal(0, 0.7, count) / random.choice([1, 1, 500], count),
}


def settings_of(seed):
    days = DAYS + LATER_DAYS
    return MarketSettings(pages=days * CLICKS_A_DAY * 2, days=days, keywords=20, base_ctr=0.13, seed=seed)


def with_orders(market, delay, median_days, rise, seed):
    """Orders at half the market's rate, and at `rise` times that after `DAYS`. Each has a time and a value."""
    random, rates = np.random.default_rng(seed), market.auctions.group_by("keyword", "ad_id").agg(pl.first("true_cvr"))
    log = market.log.join(rates, ["keyword", "ad_id"], maintain_order="left")
    rate = pl.col("true_cvr") / 2 * pl.when(pl.col("time") >= START + timedelta(DAYS)).then(rise).otherwise(1)
    ordered = (pl.col("click") == 1) & (pl.lit(random.random(len(log))) < rate)
    days = DELAYS[delay](random, len(log))
    wait = pl.duration(seconds=pl.lit(days / np.median(days) * median_days * 86400), time_unit="ms")
    log = log.with_columns(conversion_time=pl.when(ordered).then(pl.col("time") + wait)).drop("conversion")
    return replace(market, log=log)


def known_on(day, rows):
    """The rows as an export on that day has them."""
    come = pl.col("conversion_time") < START + timedelta(day)
    return rows.with_columns(pl.when(come).then("conversion_time"), conversion=come.fill_null(False))


def orders_between(first, last, market):
    orders = market.log.select("request_id", "ad_id", time="conversion_time").drop_nulls()
    return orders.filter(pl.col("time").is_between(*(START + timedelta(n) for n in (first, last)), "left"))


def level(market, models, rise=1):
    """Of the current version's pcvr, over the ads that get clicked."""
    scored = predict(market.log.filter(click=1).tail(3000), models)
    return scored["pcvr"].sum() / (scored["true_cvr"].sum() / 2 * rise)


def warm_starts(market):
    """Each run gets one day's rows and the orders that came on that day."""
    config, models = market.config.changed("events", key=["request_id", "ad_id"]), market.models()
    for first, last in [(0, DAYS), *((day, day + 1) for day in range(DAYS, DAYS + LATER_DAYS))]:
        rows, orders = market.days(first, last).drop("conversion_time"), orders_between(first, last, market)
        train(rows, config, models, conversions=orders, warm_start=first > 0)
    return models


def fresh(market, day=DAYS + LATER_DAYS, timed=True):
    config = market.config.changed("columns", conversion_time="conversion_time" if timed else None)
    train(known_on(day, market.days(0, day)), config, models := market.models())
    return models


def cells(levels):
    return [" / ".join(f"{found:.2f}" for found in by_seed) for by_seed in np.transpose(levels)]


def doubling():
    levels = {delay: [] for delay in list(DELAYS)[:2]}
    for seed in SEEDS:
        with market_of(settings_of(seed)) as plain:
            for delay, found in levels.items():
                market = with_orders(plain, delay, 2, 2, seed)
                found.append([level(market, how(market), 2) for how in (warm_starts, fresh)])
    rows = [[delay, *cells(found)] for delay, found in levels.items()]
    show(["Five days after the rate doubles", "A day at a time", "A fresh train"], rows)


def steady():
    levels = {delay: [] for delay in DELAYS}
    for seed in SEEDS:
        with market_of(settings_of(seed)) as plain:
            for delay, found in levels.items():
                market = with_orders(plain, delay, 3, 1, seed)
                found.append([level(market, fresh(market, DAYS, timed)) for timed in (True, False)])
    rows = [[delay, *cells(found)] for delay, found in levels.items()]
    show(["A median delay of three days", "With conversion times", "Without"], rows)


if __name__ == "__main__":
    run_parts(__doc__, doubling, steady)
