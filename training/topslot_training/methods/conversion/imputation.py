"""Assumes that unseen outcomes are worse than seen ones: they get a low label and a small weight (Steck 2010)."""

import torch
from torch import Tensor

from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.problem import OutcomeProblem, errors_of
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.stage import Plan

_LABEL_SHARE = 0.5
"""Of the mean seen outcome."""
_UNSEEN_WEIGHT = 0.25
"""All unseen rows together, against all seen ones."""


def eib(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    tower = problem.tower()
    unseen_weight = _UNSEEN_WEIGHT * problem.click_rate / (1 - problem.click_rate)

    def loss(batch: Batch) -> Tensor:
        logit = tower(problem.inputs(batch))
        errors = errors_of(batch, logit, torch.full_like(logit, _LABEL_SHARE * problem.mean))
        return estimators.eib(errors._replace(imputed=errors.imputed * unseen_weight)) / problem.click_rate

    yield problem.stage("eib", problem.step(loss, tower))
    return tower
