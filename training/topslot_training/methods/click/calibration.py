"""Calibration on randomised pages, the only rows that show what the old ranker did not choose."""

from itertools import product

import numpy as np
import polars as pl
import torch

from topslot.types import Floats
from topslot_training.model.click import Calibration, ClickNetwork
from topslot_training.stats.effects.design import Dense, Design
from topslot_training.stats.effects.likelihood import Binomial
from topslot_training.stats.effects.solver import Prior, fit
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Trainer

_FEWEST_CLICKS = 20
_LEVEL_DEVIATIONS = (0.015, 0.3)  # of the priors that are tried. The first of each says that nothing is amiss.
_SLOPE_DEVIATIONS = (0.01, 0.04, 0.12)
_ODDS_AGAINST = 3.0  # each way of being amiss. Higher leaves a right model steadier, and corrects a wrong one later.
_LEAST_DEVIATION = 0.3  # of a column, so that a rare flag is not scaled up into a large slope


def described(trainer: Trainer, network: ClickNetwork, rows: pl.DataFrame) -> Floats:
    """What calibration needs of encoded rows, as [row, (label, weight, examination, logit, each number)]."""

    def describe(batch: Batch) -> torch.Tensor:
        found = network.represent(batch.inputs, batch.wide)
        examination = batch.inputs["position_ctr"] / network.bypass.ctrs[0]
        return torch.column_stack([batch.label, batch.weight, examination, network.logit(found), *found.numbers])

    return trainer.apply(describe, rows)


def calibration_of(network: ClickNetwork, rows: Floats) -> Calibration | None:
    """A new level, and slopes on the logit and the numbers, as far as the `described` rows give evidence for them.

    A few priors are tried and their fits averaged by marginal likelihood, so that a model which is right already is
    not shaken by a small sample's noise.
    """
    label, weight, examination, *_ = across = np.ascontiguousarray(rows.T)
    if np.count_nonzero(label) < _FEWEST_CLICKS:
        return None
    columns = across[3:]
    mean, deviation = columns.mean(1), np.maximum(columns.std(1), _LEAST_DEVIATION)
    standard = np.vstack([np.ones(len(label), np.float32), (columns - mean[:, None]) / deviation[:, None]])
    unchanged = np.zeros(len(standard), np.float32)
    unchanged[:2] = mean[0], deviation[0]
    weights = _averaged_fit(standard, Binomial(label, weight, examination), unchanged)
    slopes = weights[1:] / deviation
    found = Calibration(network.number_parts, float(slopes[0]), slopes[1:], float(weights[0] - slopes @ mean))
    return found.to(network.level.device).eval()


def _averaged_fit(columns: Floats, observed: Binomial, unchanged: Floats) -> Floats:
    design, fits, evidence = Design([Dense(columns)], columns.shape[1]), [], []
    for level, slope in product(_LEVEL_DEVIATIONS, _SLOPE_DEVIATIONS):
        prior = Prior(unchanged, np.array([level, *[slope] * (design.size - 1)], np.float32) ** -2)
        found = fit(design, observed, prior, unchanged, rounds=5, steps=30, tolerance=1e-3)
        curvature = (columns * found.information) @ columns.T + np.diag(prior.precision)
        complexity = (np.linalg.slogdet(curvature)[1] - np.log(prior.precision).sum()) / 2 + prior.penalty(
            found.weights
        )
        changes = (level > _LEVEL_DEVIATIONS[0]) + (slope > _SLOPE_DEVIATIONS[0])
        evidence.append(-observed.loss(design.times(found.weights)) - complexity - changes * np.log(_ODDS_AGAINST))
        fits.append(found.weights)
    averaged: Floats = np.average(fits, axis=0, weights=np.exp(np.array(evidence) - max(evidence)))
    return averaged
