from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch

from making import SHUFFLED_COLUMNS, config_of, outputs_of, prepared, shuffled_log
from topslot_training import predict, train
from topslot_training.methods.click.finishing import fit_clicks
from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.esmm import entire_space_losses
from topslot_training.methods.conversion.estimators import Errors
from topslot_training.methods.conversion.joint import joint_losses
from topslot_training.methods.conversion.outcomes import OutcomeData
from topslot_training.methods.conversion.propensity import Propensities, naive_bayes
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.conversion.tri_training import agreed_loss
from topslot_training.model.outcome import Servable
from topslot_training.stats.losses import log_loss

ERROR, GUESS = torch.tensor([0.2, 1.0, 0.5]).double(), torch.tensor([0.4, 0.3, 0.9]).double()
CHANCE, WRONG_CHANCE = torch.tensor([0.8, 0.1, 0.4]).double(), torch.tensor([0.5, 0.5, 0.5]).double()
ADS = {"ad": np.arange(20)}


def moments(estimator, imputed=GUESS, propensity=CHANCE):
    """The mean and the variance over all eight ways to observe three rows."""
    patterns = torch.tensor(list(product([0.0, 1.0], repeat=3))).double()
    chances = torch.lerp(1 - CHANCE, CHANCE, patterns).prod(1)
    values = torch.stack([estimator(Errors(ERROR, imputed, seen, propensity, torch.ones(3))) for seen in patterns])
    return (chances @ values).item(), (chances @ (values - chances @ values) ** 2).item()


def test_what_is_unbiased():
    truth = pytest.approx(ERROR.mean().item())
    assert moments(estimators.ips)[0] == truth
    assert moments(estimators.doubly_robust)[0] == truth
    assert moments(estimators.doubly_robust, ERROR, WRONG_CHANCE)[0] == truth
    assert moments(estimators.eib, ERROR)[0] == truth
    assert moments(estimators.doubly_robust, GUESS, WRONG_CHANCE)[0] != truth
    assert moments(lambda rows: rows.mean(rows.error, among=rows.observed))[0] != truth


def test_the_mrdr_objective_is_the_variance_of_dr():
    assert moments(estimators.imputation_variance)[0] / 3 == pytest.approx(moments(estimators.doubly_robust)[1])


def test_dr_has_its_own_gradient():
    logit, seen = torch.zeros(3, requires_grad=True), torch.tensor([1.0, 0, 0])
    rows = Errors(
        log_loss(seen, logit.sigmoid()),
        log_loss(torch.full((3,), 0.2), logit.sigmoid()),
        seen,
        torch.full((3,), 0.5),
        torch.ones(3),
    )
    ips, dr = (
        3 * torch.autograd.grad(f(rows), logit, retain_graph=True)[0]
        for f in (estimators.ips, estimators.doubly_robust)
    )
    assert (ips.tolist(), dr.tolist()) == (pytest.approx([-1, 0, 0]), pytest.approx([-1.3, 0.3, 0.3]))


def test_the_other_losses_by_hand():
    logit, seen, outcome = torch.zeros(2), torch.tensor([1.0, 0]), torch.tensor([1.0, 0])
    rate, seen_if = logit.sigmoid(), torch.tensor([[0.1, 0.3]] * 2)
    assert (-joint_losses(rate, seen_if, seen, outcome, torch.ones(2))).exp().tolist() == pytest.approx([0.15, 0.8])
    half_mature = joint_losses(rate, seen_if, torch.ones(2), outcome, torch.full((2,), 0.5))
    assert (-half_mature).exp().tolist() == pytest.approx([0.075, 0.05 + 0.075])
    assert (-entire_space_losses(torch.full((2,), 0.2), rate, seen, outcome)).exp().tolist() == pytest.approx(
        [0.1, 0.9]
    )
    assert agreed_loss([logit, logit], [logit, logit], torch.ones(2)).item() == pytest.approx(2 * np.log(2))
    assert agreed_loss([logit, logit + 3], [logit], torch.ones(2)).item() == 0
    assert estimators.snips(
        Errors(ERROR, GUESS, torch.tensor([1.0, 1, 0]), CHANCE, torch.ones(3))
    ).item() == pytest.approx(10.25 / 11.25)


def test_propensities():
    clicked = pl.DataFrame({"outcome": [0.0, 1.0], "weight": [50.0, 50.0], "label": 1.0})
    assert naive_bayes(clicked, np.array([0.0] * 7 + [1.0]), 0.1) == pytest.approx({0: 0.0625, 1: 0.25})
    floored = Propensities("click model", 0.1)
    assert floored(clicked, np.array([0.01, 0.2])).tolist() == pytest.approx([0.1, 0.2])
    assert (floored.summary()["share_clipped"], floored.summary()["effective_sample_size"]) == (0.5, pytest.approx(90))


def cvr(ad):
    return 0.15 + 0.3 * (ad % 2)


def log_with_conversions():
    """Over 100 hours, with delays whose median is 20 hours: about two in five orders are still to come."""
    frame = shuffled_log(8000).with_columns(time=1_700_000_000 + 45 * pl.col("request"))
    random = np.random.default_rng(5)
    ever = pl.col("click") * (random.random(len(frame)) < cvr(frame["ad"].to_numpy()))
    frame = frame.with_columns(ever=ever, bought_at=pl.col("time") + 20 * 3600 * random.lognormal(0, 0.8, len(frame)))
    return frame.with_columns(bought=pl.col("ever") * (pl.col("bought_at") <= pl.col("time").max()))


def outcomes_of(frame, columns, **conversion):
    config = config_of(SHUFFLED_COLUMNS | columns, categorical=["ad"], training={"epochs": 1}, conversion=conversion)
    data, trainer, intake = prepared(frame, config)
    network = fit_clicks(data, trainer, "adversarial")[0].network
    return OutcomeData.of(data, trainer, network, intake.clicks, intake.until)


def served(outcomes, method):
    return outputs_of(outcomes.data, Servable(outcomes.click, outcomes.towers(method)), ADS)


@pytest.fixture(scope="module")
def delayed():
    return outcomes_of(log_with_conversions(), {"conversion": "bought", "conversion_time": "bought_at"})


@pytest.mark.parametrize("method", CONVERSION_METHODS)
def test_every_method_learns_the_final_rate_despite_the_delay_and_leaves_pctr_alone(delayed, method):
    before, outputs = outputs_of(delayed.data, Servable(delayed.click), ADS), served(delayed, method)
    assert np.abs(outputs["pcvr"] - cvr(ADS["ad"])).mean() < 0.07
    assert outputs["pcvr"].mean() == pytest.approx(0.3, abs=0.05)
    assert outputs["pctr"].tolist() == before["pctr"].tolist()


@pytest.mark.parametrize("method", CONVERSION_METHODS)
def test_every_method_survives_a_batch_with_no_clicks_and_looks_no_row_up_twice(delayed, method, overlaps):
    problem = delayed.problem(held_out=True)
    batch = problem.rows().batches(0, 64, np.random.default_rng(0), torch.device("cpu"))[0]
    batch = replace(batch, label=batch.label * 0, outcome=batch.outcome * 0)
    for stage in CONVERSION_METHODS[method](problem):
        for step in stage.steps:
            step.module.train()
            step.take([batch], 1000)
            assert all(parameter.isfinite().all() for parameter in step.module.parameters())
    assert not any(overlaps)


def test_a_grade_has_a_name_of_its_own():
    frame = log_with_conversions().with_columns(stars=pl.when(pl.col("click") > 0).then(1 + 4 * pl.col("ever")))
    outputs = served(outcomes_of(frame, {"grade": "stars"}), "ips")
    assert list(outputs) == ["pctr", "expected_grade"]
    assert outputs["expected_grade"].mean() == pytest.approx(1 + 4 * 0.3, abs=0.15)


def test_a_window_counts_only_the_conversions_within_it():
    columns = {"conversion": "bought", "conversion_time": "bought_at"}
    outcomes = outcomes_of(log_with_conversions(), columns, window_hours=20.0)
    assert served(outcomes, "naive")["pcvr"].mean() == pytest.approx(0.15, abs=0.025)


def test_without_times_the_fall_towards_the_end_is_corrected_and_a_level_rate_is_not():
    assert served(outcomes_of(log_with_conversions(), {"conversion": "bought"}), "naive")[
        "pcvr"
    ].mean() == pytest.approx(0.3, abs=0.05)
    assert outcomes_of(log_with_conversions(), {"conversion": "ever"}).delay is None


def test_recent_clicks_are_not_failures_and_strays_are_counted():
    late = pl.col("time") > pl.col("time").max() - 50 * 3600
    frame = log_with_conversions().with_columns(bought=pl.when(late).then(0).otherwise("ever"))
    stray = frame.filter(click=0).head(3).with_columns(request=pl.lit(-1, pl.Int64), bought=pl.lit(1, pl.Int64))
    outcomes = outcomes_of(pl.concat([frame, stray]), {"conversion": "bought"}, window_hours=50.0)
    assert served(outcomes, "naive")["pcvr"].mean() == pytest.approx(0.3, abs=0.04)
    assert outcomes.data.log.findings.counts == {"conversions without a click": 3}


def test_the_sum_of_heavy_tailed_values_is_calibrated():
    frame = log_with_conversions()
    typical = 20.0 * (1 + 3 * (frame["ad"].to_numpy() % 2))
    frame = frame.with_columns(worth=typical * np.random.default_rng(1).lognormal(0, 1, len(frame)))
    found = served(outcomes_of(frame, {"conversion": "ever", "value": "worth"}), "naive")["expected_value"]
    orders = frame.filter(ever=1)
    assert found[orders["ad"].to_numpy()].sum() == pytest.approx(orders["worth"].sum(), rel=0.05)
    assert found[1::2].mean() / found[::2].mean() == pytest.approx(4, rel=0.25)


def test_a_method_that_sees_unclicked_rows_is_calibrated_on_coat_s_random_pairs(shared, tmp_path):
    train(shared / "data/coat/train.parquet", shared / "configs/coat.toml", tmp_path, conversion_method="esmm")
    scored = predict(shared / "data/coat/test.parquet", tmp_path)
    assert scored["pcvr"].sum() == pytest.approx(scored["liked"].sum(), rel=0.1)
