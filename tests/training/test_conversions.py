from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch

from making import SHUFFLED_COLUMNS, config_of, outputs_of, session_of, shuffled_log
from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.esmm import entire_space_losses
from topslot_training.methods.conversion.estimators import Errors
from topslot_training.methods.conversion.joint import joint_losses
from topslot_training.methods.conversion.propensity import Propensities, naive_bayes
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.conversion.task import Task, cross_entropy
from topslot_training.methods.conversion.tri_training import agreed_loss
from topslot_training.model.outcome import Servable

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
    assert moments(estimators.naive)[0] != truth


def test_the_mrdr_objective_is_the_variance_of_dr():
    assert moments(estimators.imputation_variance)[0] / 3 == pytest.approx(moments(estimators.doubly_robust)[1])


def test_dr_has_its_own_gradient():
    logit, seen = torch.zeros(3, requires_grad=True), torch.tensor([1.0, 0, 0])
    rows = Errors(
        cross_entropy(logit, seen),
        cross_entropy(logit, torch.full((3,), 0.2)),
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
    assert (-joint_losses(logit, torch.tensor([[0.1, 0.3]] * 2), seen, outcome)).exp().tolist() == pytest.approx(
        [0.15, 0.8]
    )
    assert (-entire_space_losses(torch.full((2,), 0.2), logit, seen, outcome)).exp().tolist() == pytest.approx(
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
    frame = shuffled_log(6000)
    return frame.with_columns(
        bought=pl.col("click") * (np.random.default_rng(5).random(len(frame)) < cvr(frame["ad"].to_numpy()))
    )


def task_of(frame, column="conversion", **conversion):
    config = config_of(
        SHUFFLED_COLUMNS | {column: "bought"}, categorical=["ad"], training={"epochs": 1}, conversion=conversion
    )
    session = session_of(frame, config)
    return session, Task(
        session.job, session.fit_clicks("adversarial")[0].network, range(session.job.log.part_count + 1)
    )


def served(session, task, method):
    return outputs_of(session, Servable(task.click, session.fit_outcomes(task, method), task.grades), ADS)


@pytest.fixture(scope="module")
def prepared():
    return task_of(log_with_conversions())


@pytest.mark.parametrize("method", CONVERSION_METHODS)
def test_every_method_learns_the_rate_and_leaves_pctr_alone(prepared, method):
    session, task = prepared
    before, outputs = outputs_of(session, Servable(task.click), ADS), served(session, task, method)
    assert np.abs(outputs["pcvr"] - cvr(ADS["ad"])).mean() < 0.07
    assert outputs["pctr"].tolist() == before["pctr"].tolist()


@pytest.mark.parametrize("method", CONVERSION_METHODS)
def test_every_method_survives_a_batch_with_no_clicks(prepared, method):
    session, task = prepared
    batch = task.rows.batches(0, 64, np.random.default_rng(0), session.job.device)[0]
    batch = replace(batch, label=batch.label * 0, outcome=batch.outcome * 0)
    for stage in CONVERSION_METHODS[method](task):
        for step in stage.steps:
            step.module.train()
            step.take(batch, 1000, None)
            assert all(parameter.isfinite().all() for parameter in step.module.parameters())


def test_a_grade_has_a_name_of_its_own():
    frame = log_with_conversions().with_columns(bought=pl.when(pl.col("click") > 0).then(1 + 4 * pl.col("bought")))
    outputs = served(*task_of(frame, "grade"), "ips")
    assert list(outputs) == ["pctr", "expected_grade"]
    assert outputs["expected_grade"].mean() == pytest.approx(1 + 4 * 0.3, abs=0.15)


def test_recent_clicks_are_not_failures_and_strays_are_counted():
    late = pl.col("time") > pl.col("time").max() - 50 * 3600
    frame = log_with_conversions().with_columns(bought=pl.when(late).then(0).otherwise("bought"))
    stray = frame.filter(click=0).head(3).with_columns(bought=pl.lit(1, pl.Int64))
    session, task = task_of(pl.concat([frame, stray]), window_hours=50.0)
    assert served(session, task, "naive")["pcvr"].mean() == pytest.approx(0.3, abs=0.04)
    assert session.job.log.findings.counts == {"conversions without a click": 3}
