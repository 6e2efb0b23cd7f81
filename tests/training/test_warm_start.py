"""Going on from the current version, with far fewer rows kept than it has learned from."""

import os
import shutil

import numpy as np
import polars as pl
import pytest

from making import CURVE, FIXTURES, SHUFFLED_COLUMNS, config_of, rate, shuffled_log
from topslot.errors import ConfigError, LogError
from topslot.scorer import Scorer
from topslot_training import predict, train
from topslot_training.data.scoring import config_of as config_of_version
from topslot_training.data.sizes import Sizes

CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"], training={"epochs": 1})
FEW_KEPT = Sizes(replay=2000)
LOG, DAY = shuffled_log(10_080), 5760
ADS = np.arange(20)


def days(first, last, log=LOG):
    return log[int(first * DAY) : int(last * DAY)]


def go_on(rows, models, config=CONFIG, **options):
    trained = train(rows, config, models, warm_start=True, **{"sizes": FEW_KEPT} | options)
    assert trained.promoted, trained.objection
    return trained


def pctr(models, ads=ADS, **others):
    return Scorer.load(models).score({"ad": list(ads), **others})["pctr"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(days(0, 3), CONFIG, tmp_path_factory.mktemp("first"), sizes=FEW_KEPT)


@pytest.fixture
def models(first, tmp_path):
    """Hard links, as `cp -al` makes them."""
    return shutil.copytree(first.folder.parent, tmp_path / "models", copy_function=os.link)


def test_many_warm_starts_end_where_one_fresh_train_does(models, tmp_path):
    for day in range(3, 7):
        last = go_on(days(day, day + 1), models)
    train(LOG, CONFIG, tmp_path / "fresh")
    assert np.abs(np.log(pctr(models) / pctr(tmp_path / "fresh"))).mean() < 0.05
    assert last.manifest.training["history"]["rows"] == len(LOG)
    np.testing.assert_allclose(last.manifest.curve.table()[0], CURVE, rtol=0.1)


def test_a_small_increment_moves_the_model_little_and_old_rows_are_passed_over(models):
    before = pctr(models)
    assert go_on(days(0, 3.01), models).manifest.training["rows"] == len(days(3, 3.01))
    np.testing.assert_allclose(pctr(models), before, rtol=0.04)
    with pytest.raises(LogError, match="already learned"):
        go_on(days(0, 3), models)


def test_it_needs_the_same_model(models):
    with pytest.raises(ConfigError, match="the same method"):
        go_on(days(3, 4), models, method="naive")


def test_a_full_vocabulary_admits_new_ads(tmp_path):
    config, new = CONFIG.changed("features", max_ids=20), LOG.with_columns(pl.col("ad") + 20)
    train(days(0, 3), config, tmp_path, sizes=FEW_KEPT)
    for day in (3, 4):
        go_on(days(day, day + 1, new), tmp_path, config)
    np.testing.assert_allclose(pctr(tmp_path, ADS + 20), rate(ADS), atol=0.08)


def test_a_number_s_range_follows_a_growing_counter(tmp_path):
    config = CONFIG.changed("features", numeric=["views"])
    log = LOG.with_columns(views=pl.int_range(pl.len()).over("ad"))
    train(days(0, 3, log), config, tmp_path, sizes=FEW_KEPT)
    scaling = go_on(days(3, 5, log), tmp_path, config).manifest.encoder.feature("views").scaling
    assert (scaling.low, scaling.high) == (0, days(3, 5, log)["views"].max())


def test_a_burst_lifts_no_ad_but_one_that_stays_good_gets_to_the_top(models):
    lucky = pl.lit(np.random.default_rng(2).random(len(LOG))) < 0.7 * CURVE[LOG["position"] - 1]
    log = LOG.with_columns(click=pl.when(ad=0).then(lucky).otherwise("click"))
    go_on(days(3, 3.5, log), models)
    assert pctr(models)[0] < 0.1
    for day in (5, 7):
        go_on(days(0, day, log), models)
    assert pctr(models).argmax() == 0


def test_a_version_of_format_1_is_judged_against_and_goes_on(tmp_path):
    models = shutil.copytree(FIXTURES / "models", tmp_path / "models")
    old, random = Scorer.load(models), np.random.default_rng(0)
    rows = shuffled_log(100, ads=5, seed=4).with_columns(pl.col("time") + 10**6, price=pl.col("ad") / 2, words=["red"])
    before = predict(rows, models)
    clicked = random.random(len(rows)) < before["position_pctr"].to_numpy()
    bought = clicked & (random.random(len(rows)) < before["pcvr"].to_numpy())
    trained = go_on(rows.with_columns(click=clicked, bought=bought), models, config_of_version(old))
    assert trained.manifest.training["gate"]["against"] == trained.manifest.training["warm_start"] == old.version
    for name in ("pctr", "pcvr"):
        assert (predict(rows, models)[name] / before[name]).log().abs().mean() < 0.15


def test_each_run_finds_where_its_own_positions_start(models):
    for day, top in ((3, 0), (4, 1)):
        trained = go_on(days(day, day + 1).with_columns(pl.col("position") - 1 + top), models)
        assert (trained.manifest.training["top_position"], len(trained.manifest.curve.positions)) == (top, 4)
