"""Calibration on randomised pages, the only rows that show what the old ranker did not choose."""

import numpy as np
import polars as pl
import torch

from topslot.types import Floats
from topslot_training.job import Job
from topslot_training.methods.click.wide import observations
from topslot_training.model.click import Calibration, ClickNetwork
from topslot_training.stats.effects.solver import Design, Observations, fit
from topslot_training.trainer.batches import Batch

_FEWEST_CLICKS = 20
_LEVEL_SPREADS = (0.015, 0.3)
_SLOPE_SPREADS = (0.01, 0.04, 0.12)
_ODDS_AGAINST = 3.0


def calibrate(job: Job, network: ClickNetwork, rows: pl.DataFrame) -> None:
    """Refit the level, and the slopes on the logit and the numbers, as far as the rows give evidence for it.

    A few prior spreads are tried and their fits averaged by marginal likelihood, so that a model
    which is right already is not shaken by a small sample's noise.
    """
    if (rows["label"] > 0).sum() < _FEWEST_CLICKS:
        return
    is_number = network.base.is_number()

    def describe(batch: Batch) -> torch.Tensor:
        found = network.represent(batch.inputs)
        logits = network.logit(found), network.logit(found, calibrated=False)
        return torch.cat([*logits, *network.base.signals(found)], 1)

    described = job.apply(describe, rows)
    columns = described[:, 1:][:, np.append(True, is_number.numpy())]
    mean, spread = columns.mean(0), np.maximum(columns.std(0), 0.3)
    standard = np.column_stack([np.ones(len(rows)), (columns - mean) / spread])
    weights = _averaged_fit(standard, observations(job, network, rows, described[:, 0]))
    slopes = weights[1:] / spread
    network.calibration = network.calibration or Calibration(network.base).requires_grad_(False).to(job.device)
    network.calibration.scale.add_(float(slopes[0]))
    network.calibration.shift.add(network.base.on_numbers(slopes[1:]), float(weights[0] - slopes @ mean))


def _averaged_fit(columns: Floats, rows: Observations) -> Floats:
    design = Design(np.empty((len(columns), 0), np.int32), columns)
    fits, evidence = [], []
    for level in _LEVEL_SPREADS:
        for slope in _SLOPE_SPREADS:
            prior = np.array([level, *[slope] * (design.size - 1)]) ** -2.0
            weights, information = fit(design, rows, prior, rounds=5, steps=30)
            curvature = columns.T @ (columns * information[:, None]) + np.diag(prior)
            complexity = prior @ weights**2 + np.linalg.slogdet(curvature)[1] - np.log(prior).sum()
            changes = (level > _LEVEL_SPREADS[0]) + (slope > _SLOPE_SPREADS[0])
            evidence.append(-rows.loss(design.times(weights)) - complexity / 2 - changes * np.log(_ODDS_AGAINST))
            fits.append(weights)
    averaged: Floats = np.average(fits, axis=0, weights=np.exp(np.array(evidence) - max(evidence)))
    return averaged
