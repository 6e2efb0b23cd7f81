"""Assumes that unseen outcomes are worse than seen ones: they get a low label and a small weight (Steck 2010)."""

import torch
from torch import Tensor

from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.task import Task
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan

_LABEL_SHARE = 0.5
"""Of the mean seen outcome."""
_UNSEEN_WEIGHT = 0.25
"""All unseen rows together, against all seen ones."""


def eib(task: Task) -> Plan[OutcomeTower]:
    tower = task.tower()
    unseen_weight = _UNSEEN_WEIGHT * task.click_rate / (1 - task.click_rate)

    def loss(batch: Batch) -> Tensor:
        logit = tower(task.shared(batch))
        errors = task.errors(batch, logit, torch.full_like(logit, _LABEL_SHARE * task.mean))
        return estimators.eib(errors._replace(imputed=errors.imputed * unseen_weight)) / task.click_rate

    yield task.stage("eib", task.step(loss, tower))
    return tower
