"""Chooses the adversarial weight: the one with the lowest log loss, if it is clearly below that of no adversary."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import polars as pl
from torch import Tensor

from topslot.types import Floats
from topslot_training.job import Fit, Job, log_loss
from topslot_training.methods.click.adversary import adversarial_steps
from topslot_training.methods.click.calibration import calibrate
from topslot_training.trainer.batches import Batch, Rows
from topslot_training.trainer.loop import Plan, Stage

WEIGHTS = (0.01, 0.05, 0.2)
_TRIAL_EPOCHS = 2
_LAYER_EPOCHS = 6
_LAYER_ROWS = 4_000_000
FREE_BYPASS_WEIGHT = 0.01
_ENOUGH_RANDOMIZED_CLICKS = 200
_CLEARLY = 2.0


def train_with(job: Job, start: Fit, weight: float, rows: Rows) -> Plan[Fit]:
    """Train `start`'s network in place.

    Where ids have effects, embeddings can add only interactions, and they overfit long before the
    layers are done. So the layers go first, and the embeddings follow for as long as they help.
    """
    network = start.network

    def losses(batch: Batch) -> Tensor:
        return log_loss(network(batch.inputs, calibrated=False), batch.label)

    if job.searches and network.bypass.held and len(start.held_out):
        network.base.tables.embeddings.requires_grad_(False)
        steps = adversarial_steps(job, network, weight)
        yield Stage("clicks, without embeddings", steps, rows, max(1, min(_LAYER_EPOCHS, _LAYER_ROWS // rows.count)))
        network.base.tables.embeddings.requires_grad_(True)
    steps = adversarial_steps(job, network, weight)
    stage = job.stage("clicks", steps, rows, start.held_out, losses)
    # An adversary raises the loss on logged rows by design, so that loss cannot say when to stop.
    yield replace(stage, held_out_loss=None, epochs=_TRIAL_EPOCHS) if weight and job.searches else stage
    return replace(start, steps=steps, notes=start.notes | {"adversarial_weight": weight})


def _try_weight(job: Job, plain: Fit, weight: float, rows: Rows) -> Plan[Fit]:
    """A copy of the network that had no adversary goes on for a short while against one."""
    network = deepcopy(plain.network)
    network.base.tables.embeddings.requires_grad_(not network.bypass.held)
    steps = adversarial_steps(job, network, weight)
    yield Stage(f"weight {weight:g}", steps, rows, _TRIAL_EPOCHS)
    return replace(plain, network=network, steps=steps, notes=plain.notes | {"adversarial_weight": weight})


def choose_weight(job: Job, start: Fit, rows: Rows, recent: Rows, randomized: pl.DataFrame) -> Plan[Fit]:
    """Search on the `recent` rows, which may be all of them, and train on `rows` with the weight found."""
    held = start.network.bypass.held
    enough = (randomized["label"] > 0).sum() >= _ENOUGH_RANDOMIZED_CLICKS
    weight, reason = job.config.training.adversarial_weight, "set in the config"
    if weight is None and not (job.searches and len(start.held_out) and (held or enough)):
        weight, reason = 0.0 if held else FREE_BYPASS_WEIGHT, "the default where there is no search or no evidence"
    elif weight is None and np.count_nonzero(job.log.views) == 1:
        weight, reason = 0.0, "the log has one position"
    if weight is not None:
        start.notes["weight_chosen_by"] = reason
        return (yield from train_with(job, start, weight, rows))
    judged = randomized if enough else start.held_out
    chosen = plain = yield from train_with(job, replace(start, network=deepcopy(start.network)), 0.0, recent)
    without, best = _losses(job, (yield from _try_weight(job, plain, 0.0, recent)), judged, enough), 0.0
    trials = [{"weight": 0.0, "log_loss": _paired(without, judged)[0], "gain": 0.0, "error": 0.0}]
    for weight in WEIGHTS:
        trial = yield from _try_weight(job, plain, weight, recent)
        losses = _losses(job, trial, judged, enough)
        gain, error = _paired(without - losses, judged)
        trials.append({"weight": weight, "log_loss": _paired(losses, judged)[0], "gain": gain, "error": error})
        if gain > max(best, _CLEARLY * error):
            best, chosen = gain, trial
    if recent is not rows:
        chosen = yield from train_with(job, start, chosen.notes["adversarial_weight"], rows)
    reason = "log loss on randomised rows" if enough else "held-out log loss, with the Bypass held to the curve"
    chosen.notes |= {"weight_chosen_by": reason, "weight_trials": trials}
    return chosen


def _losses(job: Job, trial: Fit, rows: pl.DataFrame, randomized: bool) -> Floats:
    """On randomised rows a trial is judged as it would be served, so a weight cannot win by the level alone."""
    network = trial.network
    earlier = deepcopy(network.calibration)
    if randomized and trial.randomized is not None:
        calibrate(job, network, rows)
    losses = job.apply(lambda batch: log_loss(network(batch.inputs, calibrated=randomized), batch.label), rows)
    network.calibration = earlier
    return losses


def _paired(values: Floats, rows: pl.DataFrame) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    share = rows["weight"].to_numpy().astype(float)
    share /= share.sum()
    mean = float(share @ values)
    return mean, float(np.sqrt(share**2 @ (values - mean) ** 2))
