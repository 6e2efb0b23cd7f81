"""Chooses the adversarial weight: the one with the lowest log loss, if it is clearly below that of no adversary."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.fitting.batches import Rows
from topslot_training.fitting.loop import Plan
from topslot_training.job import Fit, Job, log_loss
from topslot_training.methods.adversary import adversarial_steps
from topslot_training.methods.calibration import calibrate

WEIGHTS = (0.0, 0.01, 0.05, 0.2)
FREE_BYPASS_WEIGHT = 0.01
_ENOUGH_RANDOMIZED_CLICKS = 200
_CLEARLY = 2.0


def train_with(job: Job, start: Fit, weight: float, rows: Rows) -> Plan[Fit]:
    """Train `start`'s network in place."""
    network = start.network
    steps = adversarial_steps(job, network, weight)
    yield job.stage(
        f"clicks, weight {weight:g}",
        steps,
        rows,
        start.held_out,
        lambda batch: log_loss(network(batch.inputs, calibrated=False), batch.label),
    )
    return Fit(network, steps, start.held_out, start.randomized, start.notes | {"adversarial_weight": weight})


def choose_weight(job: Job, start: Fit, rows: Rows, recent: Rows, randomized: pl.DataFrame) -> Plan[Fit]:
    """Search on the `recent` rows, which may be all of them, and train on `rows` with the weight found."""
    held = start.network.bypass.held
    enough = (randomized["label"] > 0).sum() >= _ENOUGH_RANDOMIZED_CLICKS
    weight, reason = job.config.training.adversarial_weight, "set in the config"
    if weight is None and not (job.searches and len(start.held_out) and (held or enough)):
        weight, reason = (
            0.0 if held else FREE_BYPASS_WEIGHT,
            "the default where there is no search or no evidence",
        )
    elif weight is None and np.count_nonzero(job.log.views) == 1:
        weight, reason = 0.0, "the log has one position"
    if weight is not None:
        start.notes["weight_chosen_by"] = reason
        return (yield from train_with(job, start, weight, rows))
    judged = randomized if enough else start.held_out
    trials: list[dict[str, Any]] = []
    best = without = None
    for weight in WEIGHTS:
        trial = yield from train_with(job, replace(start, network=deepcopy(start.network)), weight, recent)
        losses = _losses(job, trial, judged, enough)
        without = losses if without is None else without
        gain, error = _paired(without - losses, judged)
        trials.append(
            {"weight": weight, "log_loss": _paired(losses, judged)[0], "gain": gain, "error": error}
        )
        if best is None or (gain > _CLEARLY * error and gain > best[0]):
            best = gain, trial
    assert best
    chosen = best[1]
    if recent is not rows:
        chosen = yield from train_with(job, start, chosen.notes["adversarial_weight"], rows)
    reason = (
        "log loss on randomised rows" if enough else "held-out log loss, with the Bypass held to the curve"
    )
    chosen.notes |= {"weight_chosen_by": reason, "weight_trials": trials}
    return chosen


def _losses(job: Job, trial: Fit, rows: pl.DataFrame, randomized: bool) -> Floats:
    """On randomised rows a trial is judged as it would be served, so a weight cannot win by the level alone."""
    network = trial.network
    earlier = deepcopy(network.calibration)
    if randomized and trial.randomized is not None:
        calibrate(job, network, rows)
    losses = job.apply(
        lambda batch: log_loss(network(batch.inputs, calibrated=randomized), batch.label), rows
    )
    network.calibration = earlier
    return losses


def _paired(values: Floats, rows: pl.DataFrame) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    share = rows["weight"].to_numpy().astype(float)
    share /= share.sum()
    mean = float(share @ values)
    return mean, float(np.sqrt(share**2 @ (values - mean) ** 2))
