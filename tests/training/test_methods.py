"""The click methods, against hand-worked values and simulated truth."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from making import SHUFFLED_COLUMNS, config_of, fitted, market_config, prepared, rate, shuffled_log
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training.analysis.evaluation.leakage import probe_leakage
from topslot_training.methods.click.finishing import fit_clicks
from topslot_training.methods.click.table import METHODS
from topslot_training.model.adversary import squared_covariance
from topslot_training.trainer.device import contained
from truth import excess_log_loss, judge

CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"])
ADS = {"ad": np.arange(20)}


def test_squared_covariance_by_hand():
    b, guess = torch.tensor([1.0, 2, 3]), torch.tensor([2.0, 4, 9])
    assert squared_covariance(b, guess, torch.ones(3)).item() == pytest.approx(3.5**2)
    assert squared_covariance(b[:1], guess[:1], torch.ones(1)).item() == 0


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_a_log_without_confounding(method):
    _, pctr = fitted(shuffled_log(6000), CONFIG, method)
    level = 0.57 if method == "naive" else 1
    assert np.corrcoef(pctr(ADS), rate(ADS["ad"]))[0, 1] > 0.95
    assert pctr(ADS).mean() == pytest.approx(level * 0.2, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_no_loss_looks_a_row_up_in_two_places(method, overlaps):
    log = shuffled_log(300).with_columns(user=pl.col("request") % 7, tags=pl.concat_list(pl.col("ad") % 3, pl.lit(5)))
    features = {"categorical": ["ad", "user"], "lists": ["tags"], "context": ["user"]}
    fitted(log, config_of(SHUFFLED_COLUMNS, **features, training={"epochs": 1, "adversarial_weight": 0.1}), method)
    assert overlaps and not any(overlaps)


def test_the_default_beats_naive_under_a_feedback_loop(market, trained):
    simulation, auctions = market[0], market[0].auctions
    ours = judge(auctions, Scorer(trained.folder).score(auctions.to_dict(as_series=False))["pctr"], simulation.curve)
    naive = judge(auctions, fitted(simulation.log, market_config(), "naive")[1](auctions), simulation.curve)
    assert ours["excess_log_loss"] < 0.5 * naive["excess_log_loss"]
    assert 0.88 < ours["calibration"] < 1.12
    assert trained.manifest.training["counters"] == ["hist_ctr", "hist_views"]


def test_the_adversary_hides_position(market):
    leaks = []
    for weight in (0.0, 0.9):
        data, trainer, _ = prepared(market[0].log, market_config(adversarial_weight=weight, bypass="free", epochs=4))
        fit, _ = fit_clicks(data, trainer, "adversarial")
        leaks.append(trainer.follow(probe_leakage(data, trainer, fit.network, fit.held_out))[0])
    assert leaks[1] < 0.7 * leaks[0]


def test_the_same_seed_gives_the_same_model():
    config, frame = CONFIG.changed("training", epochs=1), shuffled_log(500)
    first, again, other = (fitted(frame, config, seed=seed)[1](ADS) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("concurrent", [1, 4])
def test_ids_that_every_batch_is_full_of_do_not_overshoot(concurrent):
    """Several batches at once, on threads, must also give the same model each time."""
    random, names = np.random.default_rng(0), list("abcdefghij")
    log = pl.DataFrame({name: random.integers(2, size=120_000) for name in names})
    truth = 0.05 + 0.2 * (log["a"] ^ log["b"] ^ log["c"]).to_numpy()
    log = log.with_columns(click=random.random(len(log)) < truth)
    config = config_of(categorical=names, network={"embedding": 16}, training={"epochs": 2, "batch_size": 8192})
    data, trainer, _ = prepared(log, config)
    with contained():
        first, second = (
            fit_clicks(data, replace(trainer, concurrent=concurrent, stages=[]), "naive") for _ in range(2)
        )
    assert first[1].served.mean() == pytest.approx(truth.mean(), rel=0.15) and first[1].served.max() < 0.4
    np.testing.assert_array_equal(first[1].served, second[1].served)


def test_thin_and_unseen_ids_are_shrunk():
    lucky = pl.DataFrame({"request": [-1, -2], "time": 1_700_000_000, "ad": 99, "position": 1, "click": 1})
    _, pctr = fitted(pl.concat([lucky, shuffled_log(3000)], how="vertical_relaxed"), CONFIG)
    two_of_two, unseen = pctr({"ad": [99, 100]})
    assert 0.12 < unseen < 0.28 and unseen < two_of_two < 0.55


def test_weights_counts_and_down_sampling_agree_with_plain_rows():
    frame = shuffled_log(15_000)
    doubled = frame.with_columns(w=1 + pl.col("click"))
    repeated = fitted(
        pl.concat([frame, frame.filter(click=1).with_columns(request=-1 - pl.col("request"))]),
        CONFIG.changed("training", epochs=2),
    )[1](ADS)
    weighted = CONFIG.changed("columns", weight="w").changed("training", epochs=2)
    np.testing.assert_allclose(fitted(doubled, weighted)[1](ADS), repeated, rtol=0.08)
    kept = frame.filter((pl.col("click") > 0) | (np.random.default_rng(1).random(len(frame)) < 0.05))
    assert fitted(kept.with_columns(w=20 - 19 * pl.col("click")), weighted)[1](ADS).mean() == pytest.approx(
        0.2, rel=0.1
    )
    counts = frame.group_by("ad", "position").agg(pl.col("click").sum(), views=pl.len()).sort("ad", "position")
    counted = config_of({"ad": "ad", "position": "position", "impressions": "views"}, categorical=["ad"])
    np.testing.assert_allclose(fitted(counts, counted)[1](ADS), rate(ADS["ad"]), atol=0.035)


def test_one_off_ids_do_not_make_more_epochs_worse():
    frame = shuffled_log(4000).with_columns(user="request")
    config, rows = config_of(SHUFFLED_COLUMNS, categorical=["ad", "user"]), ADS | {"user": ["new"] * 20}
    one, five = (
        excess_log_loss(rate(ADS["ad"]), fitted(frame, config.changed("training", epochs=n))[1](rows)) for n in (1, 5)
    )
    assert five < one + 5e-4


def test_interactions_and_lists_are_learned():
    random = np.random.default_rng(0)
    a, b, word = random.integers(6, size=(3, 30_000))
    chance = np.where((a + b) % 2, 0.3, 0.1) * np.where(word < 3, 1.5, 0.5)
    frame = pl.DataFrame({"a": a, "b": b, "words": [[w, 9] for w in word], "click": random.random(30_000) < chance})
    _, pctr = fitted(frame, config_of(categorical=["a", "b"], lists=["words"]))
    assert np.corrcoef(pctr(frame.head(500).to_dict(as_series=False)), chance[:500])[0, 1] > 0.95


def test_a_log_with_one_position_or_no_clicks():
    frame = shuffled_log(3000).filter(position=1)
    data, pctr = fitted(frame, CONFIG)
    assert (data.curve.source, pctr(ADS).mean()) == ("none", pytest.approx(0.2, rel=0.15))
    with pytest.raises(LogError, match="no clicks"):
        prepared(frame.with_columns(click=0), CONFIG)
