"""Chooses the adversarial weight: the one with the lowest log loss, if it is clearly below that of no adversary."""

from copy import deepcopy

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.methods.click.adversary import adversarial_steps
from topslot_training.methods.click.calibration import calibration_of, described
from topslot_training.methods.click.fit import Adversary, WeightTrial
from topslot_training.methods.click.predictions import probabilities
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan, Stage

WEIGHTS = (0.03, 0.2)
FREE_BYPASS_WEIGHT = 0.01
_TRIAL_STEPS = 40  # enough for the Bias net to learn and for Base to answer it
_ENOUGH_RANDOMIZED_CLICKS = 200
_CLEARLY = 2.0  # standard errors. An adversary hides relevance along with position, so it must prove its worth.
_LEAST_GAIN = 0.001  # of the log loss. Smaller gains come as often where an adversary harms the scores of unshown ads.


def _judges(randomized: pl.DataFrame) -> bool:
    return bool((randomized["label"] > 0).sum() >= _ENOUGH_RANDOMIZED_CLICKS)


def stated_weight(
    data: Prepared, network: ClickNetwork, held_out: pl.DataFrame, randomized: pl.DataFrame
) -> Adversary | None:
    """The weight, unless it is to be searched for."""
    training, held = data.config.training, network.bypass.held
    if training.adversarial_weight is not None:
        return Adversary(adversarial_weight=training.adversarial_weight, weight_chosen_by="set in the config")
    if np.count_nonzero(data.log.views) == 1:
        return Adversary(adversarial_weight=0.0, weight_chosen_by="the log has one position")
    if training.epochs or data.earlier or not len(held_out) or not (held or _judges(randomized)):
        reason = "the default where there is no search or no evidence"
        return Adversary(adversarial_weight=0.0 if held else FREE_BYPASS_WEIGHT, weight_chosen_by=reason)
    return None


def choose_weight(
    data: Prepared,
    trainer: Trainer,
    network: ClickNetwork,
    latest: pl.DataFrame,
    held_out: pl.DataFrame,
    randomized: pl.DataFrame,
) -> Plan[Adversary]:
    """Copies of a network that had no adversary go on briefly on the `latest` rows, each against one weight.

    The weights are tried from the weakest up, and the search ends at the first that shows no sign of a gain.
    """
    on_randomized, rows = _judges(randomized), trainer.shuffled([latest], len(latest))
    judged = randomized if on_randomized else held_out
    share = judged["weight"].to_numpy() / judged["weight"].to_numpy().sum(dtype=float)

    def losses(weight: float) -> Plan[Floats]:
        trial = deepcopy(network, {id(network.effects): network.effects})
        if trial.embeddings and trial.with_wide:
            trial.embeddings.requires_grad_(False)
        yield Stage(
            f"weight {weight:g}",
            adversarial_steps(data, trial, weight),
            rows,
            1,
            batch_size=max(32, len(latest) // _TRIAL_STEPS),
        )
        if on_randomized and trial.with_wide:  # as it would be served, so that a weight cannot win by the level alone
            trial.calibration = calibration_of(trial, described(trainer, trial, judged))
        return log_loss(judged["label"].to_numpy(), probabilities(trainer, trial, judged).astype(float))

    without, trials = (yield from losses(0.0)), []
    for weight in WEIGHTS:
        gains = without - (own := (yield from losses(weight)))
        error = np.sqrt(share**2 @ (gains - share @ gains) ** 2)
        trials.append(WeightTrial(weight=weight, log_loss=share @ own, gain=share @ gains, error=error))
        if trials[-1].gain <= trials[-1].error / 2:
            break
    proven = [trial for trial in trials if trial.gain > max(_CLEARLY * trial.error, _LEAST_GAIN * trial.log_loss)]
    best = max(proven, key=lambda trial: trial.gain, default=None)
    measure = "log loss on randomised rows" if on_randomized else "held-out log loss, with the Bypass held to the curve"
    return Adversary(
        adversarial_weight=best.weight if best else 0.0,
        weight_chosen_by=measure,
        weight_trials=[WeightTrial(weight=0, log_loss=share @ without, gain=0, error=0), *trials],
    )
