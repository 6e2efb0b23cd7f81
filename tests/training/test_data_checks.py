"""What is said of new rows before anything is learned from them."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import spoilings
from making import market_config
from topslot.versions.store import ModelStore
from topslot_training import train
from topslot_training.data.joins.opening import open_logs
from topslot_training.release.current import open_current
from topslot_training.release.intake import take_in
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.stats.checks import deviations
from topslot_training.stats.checks.rates import clustering

CONFIG = market_config(epochs=1)
SPOILINGS = spoilings.KNOWN | spoilings.FURTHER


@pytest.fixture(scope="module")
def days():
    """Three days to learn from, and a fourth."""
    log = simulate(MarketSettings(pages=6000, days=4, keywords=20, base_ctr=0.1, random_share=0, seed=3)).log
    return log.head(18_000), log.tail(6000)


@pytest.fixture(scope="module")
def current(days, tmp_path_factory):
    train(days[0], CONFIG, models := tmp_path_factory.mktemp("checked"))
    return open_current(ModelStore(models))


def taken_in(rows, current, config=CONFIG, **events):
    with open_logs(rows, config, **events) as opened:
        return take_in(opened, current=current)


def objections(rows, current, config=CONFIG, **events):
    found = taken_in(rows, current, config, **events).findings
    assert all(finding.count and finding.examples for finding in found)
    return " ".join(f"{finding.what}: {finding.examples}" for finding in found if finding.blocking)


def test_deviations_by_hand():
    counts, expected = np.array([0.0, 110, 200]), np.array([8.0, 100, 100])
    assert deviations(counts, expected) == pytest.approx([4, 0.984, 8.790], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("90% of conversions lost", "conversion rate far from the usual"),
        ("nearly every click marked converted", "conversion rate far from the usual"),
        ("one device's clicks lost", "device = desktop has 0 clicks"),
        ("half of the clicks lost", "click rate far from the usual"),
        ("clicks lost for eight hours", "UTC, 0 clicks where"),
        ("false clicks on 6% of the rows", "click rate far from the usual"),
        ("positions reversed", "position = 4"),
        ("every page marked as randomised", "marked as randomised"),
        ("ad ids on the wrong rows", "does not go with their ad"),
        ("two numbers swapped", "does not go with their ad"),
        ("a rate sent in percent", "`hist_ctr`"),
        ("a number missing", "lack a feature"),
        ("one advertiser's clicks all marked converted", "advertiser = "),
    ],
)
def test_a_spoiled_day_is_named(name, said, days, current):
    assert said in objections(SPOILINGS[name](days[1]), current)


def test_a_spoiled_day_is_found_among_good_ones_and_without_a_current_version(days, current):
    log = pl.concat([days[0], SPOILINGS["one device's clicks lost"](days[1])])
    assert "device = desktop" in objections(log, current) and "device = desktop" in objections(log, None)


def test_a_fault_in_the_last_hours_is_not_diluted(days, current):
    late = spoilings.within_hours(days[1], 18, 24)
    assert "`price_gap`" in objections(days[1].with_columns(pl.col("price_gap") * (1 + 99 * late)), current)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows,
        lambda rows: spoilings.lose_clicks(rows, spoilings.chance(rows, 0.2)),
        lambda rows: rows.filter(pl.col("device") != "mobile"),
        lambda rows: rows.filter(pl.col("position") < 3),
        lambda rows: rows.with_columns(pl.col("hist_views") * 2),
        lambda rows: rows.with_columns(randomized=pl.col("request_id") % 50 == 0),
        lambda rows: rows.head(40),
    ],
    ids=["none", "a weekend", "another mix", "shorter pages", "counters grow", "exploration begins", "a quiet hour"],
)
def test_an_everyday_change_raises_no_objection(change, days, current):
    assert objections(change(days[1]), current) == ""


def test_parts_of_the_date_may_jump(days):
    config = CONFIG.changed("features", numeric=["weekend", "hour", "clock"])
    time = pl.col("time").dt
    log = pl.concat(days).with_columns(weekend=time.day() // 4, hour=time.hour(), clock=time.epoch())
    assert objections(log, None, config) == ""


def test_clicks_that_come_in_runs_widen_what_chance_explains():
    random = np.random.default_rng(0)

    def rows(mood):
        return pl.DataFrame({"label": random.random(60_000) < 0.1 * mood, "weight": 1.0, "position": 1}).cast(
            {"label": float}
        )

    assert clustering(rows(1)) == 1
    assert clustering(rows(random.gamma(1, 1, 3000).repeat(20))) == pytest.approx(1 + 2, rel=0.3)  # 2 clicks a run


def test_strays_and_repeats_are_left_out_and_counted(days, current):
    rows = spoilings.one_row(days[1], "time", pl.col("time") + timedelta(days=13_000))
    rows = pl.concat([rows, days[1].head(100), days[1].head(1).with_columns(pl.col("position") * 0)])
    log = taken_in(rows, current).log
    assert (log.rows, log.top, sorted(log.findings.counts.values())) == (5999, 1, [1, 1, 100])


def test_a_day_dated_far_in_the_future_holds_a_version_back(days, current):
    assert "in the future" in objections(days[1].with_columns(pl.col("time") + timedelta(days=30_000)), current)


def test_clicks_without_times_that_match_no_row_count_only_if_the_rows_lack_them(days, current):
    config = CONFIG.changed("columns", conversion=None).changed("events", key=["request_id", "ad_id"])
    every, own = (rows.filter(click=1).select("request_id", "ad_id") for rows in (pl.concat(days), days[1]))
    garbled = own.with_columns(pl.col("request_id") + 10**6 * spoilings.chance(own, 0.3))
    assert objections(days[1].drop("click"), current, config, clicks=every) == ""
    assert "match no row" in objections(days[1].drop("click"), current, config, clicks=garbled)


def test_a_burst_keeps_only_a_few_of_its_clicks(days, current):
    attacked = SPOILINGS["100 bot clicks on one ad"](days[1])
    clean, found = (taken_in(pl.concat([days[0], day]), current) for day in (days[1], attacked))
    assert "bursts" in found.findings[0].what and not clean.findings
    assert found.log.clicks.sum() - clean.log.clicks.sum() < 6
