"""Orders that come days after their click, and after the run that learned it."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy.optimize import check_grad

from making import SHUFFLED_COLUMNS, config_of, shuffled_log
from topslot.scorer import Scorer
from topslot_training import evaluate, train
from topslot_training.data.sizes import Sizes
from topslot_training.methods.conversion.gaps import find_gaps
from topslot_training.stats.delay import Delay, _Delays, fit_delay

DAY, START, RATE = 86400, 1_700_000_000, 0.2
CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"], training={"epochs": 1}).changed("events", key=["id"])
ROWS = shuffled_log(14 * 1440).with_row_index("id")
FEW_KEPT = Sizes(replay=4000)


def orders_at(rate):
    """With a median delay of two days."""
    random = np.random.default_rng(3)
    ordered = (pl.col("click") == 1) & (pl.lit(random.random(len(ROWS))) < rate)
    wait = 2 * DAY * random.lognormal(0, 0.8, len(ROWS))
    return ROWS.select("id", pl.when(ordered).then(pl.col("time") + wait).alias("time")).drop_nulls()


def within(first, last, frame):
    return frame.filter(pl.col("time").is_between(START + first * DAY, START + last * DAY, "left"))


def run(first, last, orders, models):
    rows, new = within(first, last, ROWS), within(first, last, orders)
    return train(rows, CONFIG, models, conversions=new, warm_start=first > 0, sizes=FEW_KEPT)


def pcvr(models):
    return Scorer.load(models).score({"ad": list(range(20))})["pcvr"].mean()


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run(0, 9, orders_at(RATE), tmp_path_factory.mktemp("orders"))


@pytest.fixture
def models(first, tmp_path):
    return shutil.copytree(first.folder.parent, tmp_path / "models")


def test_maturity_by_hand():
    ages = np.array([10.0, 20.0])
    exponential = Delay(family="weibull", shares=[1], centres=[np.log(10)], widths=[1])
    assert exponential.share_by(ages) == pytest.approx(1 - np.exp([-1, -2]))
    assert Delay(shares=[1], centres=[np.log(10)], widths=[np.log(2)]).share_by(ages) == pytest.approx(
        [0.5, 0.8413], 1e-3
    )
    assert exponential.model_copy(update={"window": 10.0}).share_by(ages).tolist() == [1, 1]


@pytest.mark.parametrize("family", ["log-normal", "weibull"])
def test_the_delay_s_gradient(family):
    random = np.random.default_rng(0)
    logs = random.normal(size=40)
    delays = _Delays(logs, logs + random.random(40), random.normal(size=(40, 2)))
    loss, gradient = (lambda at, part=part: delays.objective(at, family, 2)[part] for part in (0, 1))
    assert check_grad(loss, gradient, random.normal(0, 0.3, 8)) < 1e-4


@pytest.mark.parametrize("draw", ["lognormal", "exponential", "weibull", "gamma"])
def test_the_orders_that_are_still_to_come_are_counted_whatever_the_delay_s_shape(draw):
    random, shapes = np.random.default_rng(1), {"weibull": [0.7], "gamma": [3]}
    wait, age = getattr(random, draw)(*shapes.get(draw, []), size=5000), random.random(5000) * 14 * 24
    wait *= 72 / np.median(wait)
    come, nothing = wait < age, np.empty((5000, 0), np.int64)
    delay = fit_delay(wait[come], age[come], nothing[come], nothing[come], None)
    assert delay.share_by(age).sum() == pytest.approx(come.sum(), rel=0.06)


def test_pcvr_follows_a_rate_that_doubles(models):
    assert pcvr(models) == pytest.approx(RATE, rel=0.1)
    orders = orders_at(pl.when(pl.col("time") < START + 9 * DAY).then(RATE).otherwise(2 * RATE))
    assert all(run(day, day + 1, orders, models).promoted for day in range(9, 14))
    assert pcvr(models) == pytest.approx(2 * RATE, rel=0.15)


@pytest.mark.parametrize(("method", "factor"), [("naive", 0.5), ("ips", 2.0)])
def test_a_fresh_train_serves_the_rate_after_a_step(method, factor, tmp_path):
    orders = orders_at(pl.when(pl.col("time") < START + 9 * DAY).then(RATE).otherwise(factor * RATE))
    train(ROWS, CONFIG, tmp_path, conversions=within(0, 14, orders), conversion_method=method)
    assert pcvr(tmp_path) == pytest.approx(factor * RATE, rel=0.15)


def test_an_order_is_credited_to_the_click_of_an_earlier_run(models):
    trained = run(9, 10, orders := orders_at(RATE), models)
    assert pl.read_parquet(trained.folder / "clicks.parquet")["outcome"].sum() == len(within(0, 10, orders))


def test_a_day_that_lost_most_orders_of_earlier_clicks_is_held_back(models):
    orders = orders_at(RATE)
    assert "conversions than were due" in run(9, 10, orders.filter(pl.col("id") % 5 == 0), models).objection


def test_missing_days_of_orders_teach_nothing(tmp_path):
    orders = orders_at(RATE)
    trained = run(0, 14, pl.concat([within(4, 7, orders), within(8, 14, orders)]), tmp_path)
    assert pcvr(tmp_path) == pytest.approx(RATE, rel=0.15) and "lack their conversions" in repr(trained)


def test_orders_that_have_only_a_date_leave_no_gaps():
    ordered = pl.col("conversion_time").is_not_null()
    orders = orders_at(RATE).select("id", conversion_time=(pl.col("time") // DAY + 1) * DAY)
    clicks = ROWS.filter(click=1).join(
        within(0, 14, orders.with_columns(time="conversion_time")).drop("time"), "id", "left"
    )
    assert find_gaps(clicks.with_columns(observed_until=pl.lit(None, pl.Float64), outcome=ordered)).spans == []


def test_earlier_orders_that_have_no_time_leave_no_gap():
    timed = pl.when(pl.col("time") > START + 13 * DAY, outcome=1).then(pl.col("time") + 60)
    clicks = ROWS.filter(click=1).with_columns(outcome=pl.col("id") % 2, observed_until=pl.lit(None, pl.Float64))
    clicks = clicks.with_columns(conversion_time=timed)
    assert find_gaps(clicks).spans == []
    assert len(find_gaps(clicks.with_columns(outcome=pl.col("conversion_time").is_not_null())).spans) == 1


def test_evaluate_allows_for_the_orders_that_are_still_to_come(models):
    found = evaluate(within(9, 14, ROWS), models, conversions=within(9, 14, orders_at(RATE)))["conversion"]
    assert found["calibration"]["value"] == pytest.approx(1, abs=0.12)
