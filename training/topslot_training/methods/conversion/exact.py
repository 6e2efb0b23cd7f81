"""Exact wide models of what follows a click: the conversion or grade, and a conversion's value."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from scipy.special import expit

from topslot.features.schema import Number
from topslot_training.methods.conversion.change import RateChange, find_change
from topslot_training.methods.discovery import plain_structure, with_time
from topslot_training.methods.examples import examples_of
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.model.outcome import WideTower, tower_inputs
from topslot_training.stats.effects.likelihood import Binomial, Normal
from topslot_training.stats.effects.posterior import OWN_ROWS, Examples, Posterior, Structure
from topslot_training.stats.effects.window import Window
from topslot_training.trainer.loop import Trainer

_VARIANCE_ROUNDS = 5
_NEWTON_ROUNDS = 5
_CLICK_LOGIT = "match:click logit"
_FIRST_GUESSES = {_CLICK_LOGIT: 0.2}
_FIELD_VARIANCE = 0.02  # outcomes are few, so the first guess counts for more: it is set low, where it does least harm
_ZERO_VALUE = 0.02  # of the median: added to every value, so that a free order has a log
_VALUE_MARGIN = 0.5  # by which the log of an expected value may exceed the largest that was seen


@dataclass(frozen=True)
class ExactFit:
    """A wide model before and after the held-out clicks."""

    structure: Structure
    change: RateChange | None
    before_held_out: Posterior
    final: Posterior


def _examples(trainer: Trainer, click: ClickNetwork, clicks: pl.DataFrame, observed: Binomial) -> Examples:
    numbers = trainer.apply(lambda batch: torch.cat(tower_inputs(click, batch.inputs)[0].numbers, 1), clicks)
    return replace(examples_of(clicks, observed), numbers=numbers)


def _structure(data: Prepared, click: ClickNetwork, examples: Examples) -> Structure:
    effects = len(data.schema.fields) * click.with_wide
    layout = [
        *data.schema.numbers,
        *[Number(("click effects",), False, "match")] * effects,
        Number(("click logit",), False, "match"),
    ]
    structure = plain_structure(data.schema, data.encoding.fallbacks, examples.numbers, layout, [])
    return replace(structure, variances=dict.fromkeys(structure.fields, _FIELD_VARIANCE) | _FIRST_GUESSES)


def _outcomes(clicks: pl.DataFrame, dispersion: float) -> Binomial:
    weight = (clicks["weight"] * clicks["label"]).to_numpy() / np.float32(dispersion)
    return Binomial(clicks["outcome"].to_numpy(), weight, clicks["maturity"].to_numpy())


def fit_rate(
    data: Prepared, trainer: Trainer, click: ClickNetwork, clicks: pl.DataFrame, dispersion: float
) -> ExactFit:
    """`clicks` are encoded, with their outcomes scaled to between 0 and 1 and with `maturity`."""
    examples = _examples(trainer, click, clicks, _outcomes(clicks, dispersion))
    structure, size = _structure(data, click, examples), len(data.encoding.keys)
    prior = Posterior.blank(size, structure.content, examples.observed.level())
    if data.outcome_prior:
        structure = replace(structure, variances=structure.variances | data.outcome_prior.variances)
        prior.mean[OWN_ROWS:], prior.certainty[OWN_ROWS:] = data.outcome_prior.mean, data.outcome_prior.certainty
    window = Window(structure, prior, examples)
    fitted = window.fit_variances(_VARIANCE_ROUNDS)
    change = None
    if "age" in clicks and (change := find_change(clicks, expit(window.effects(0, len(clicks)).logit()))):
        examples = replace(examples, observed=_outcomes(change.restate(clicks), dispersion))
        window = Window(structure, prior, examples)
        fitted = window.fit_variances(_VARIANCE_ROUNDS)
    timed = with_time(data.schema, window, fitted, ad=None)
    refit, posteriors = Window(timed, prior, examples), []
    for rows in (len(clicks) - int(clicks["held_out"].sum()), len(clicks)):
        if rows:
            refit.fit(rows, _NEWTON_ROUNDS, 0.5)
        posteriors.append(refit.posterior(data.encoding.fields))
    return ExactFit(timed, change, *posteriors)


def wide_tower(
    data: Prepared, click: ClickNetwork, structure: Structure, posterior: Posterior, shift: float = 0.0
) -> WideTower:
    """With each id's prior in place, for a method that goes on training it."""
    table, content = posterior.served(structure, data.encoding.fields)
    tower = WideTower(click, table[:, 0], structure.content, content._replace(level=content.level + shift))
    precision = 1 / np.array([structure.variance(field) for field in structure.fields])[data.encoding.fields]
    tower.effects.table.decay.copy_(
        torch.from_numpy(precision / np.maximum(data.encoding.counts, data.log.mean_weight))
    )
    return tower.to(click.level.device).eval()


def fit_value(
    data: Prepared, trainer: Trainer, click: ClickNetwork, orders: pl.DataFrame
) -> tuple[WideTower, tuple[float, float]]:
    """A model of the log of a conversion's expected value, and bounds on that log. `orders` are encoded.

    Values have heavy tails, so the regression is on their logs. Its level is then set so that the sum comes out right
    (Duan 1983), plus half of what the fit being closer on its own orders than on new ones would hide.
    """
    counts = (orders["weight"] * orders["label"] * orders["outcome"]).to_numpy()
    values = orders["value"].to_numpy() / (
        counts / orders.get_column("stands_for", default=pl.Series([1.0])).to_numpy()
    )
    logs = np.log(values + _ZERO_VALUE * (np.median(values[values > 0]) if values.any() else 1e-6)).astype(np.float32)
    precision = (counts / counts.mean() / max(logs.var(), 1e-3)).astype(np.float32)
    examples = _examples(trainer, click, orders, Normal(logs, precision, precision))
    structure = _structure(data, click, examples)
    prior = Posterior.blank(len(data.encoding.keys), structure.content, examples.observed.level())

    def misfit(window: Window, start: int) -> float:
        return max(float(np.mean((logs[start:] - window.effects(start, len(logs)).logit()) ** 2)), 1e-3)

    split = len(logs) * 4 // 5
    for _ in range(2):  # the noise is first guessed from the values alone, and then from what the model leaves
        window = Window(structure, prior, examples)
        window.fit_variances(_VARIANCE_ROUNDS // 2 + 1)
        structure, trial = window.structure, Window(window.structure, prior, examples)
        trial.fit(split, 2)
        seen, unseen = misfit(window, split), misfit(trial, split)
        precision[:] = counts / counts.mean() / np.sqrt(seen * unseen)
    predicted = np.exp(window.effects(0, len(logs)).logit().astype(float))
    shift = np.log(max(counts @ values, 1e-12) / (counts @ predicted)) + np.clip((unseen - seen) / 2, 0, 0.2) / 2
    bounds = float(logs.min() + min(shift, 0)), float(logs.max() + _VALUE_MARGIN)
    return wide_tower(data, click, structure, window.posterior(data.encoding.fields), float(shift)), bounds
