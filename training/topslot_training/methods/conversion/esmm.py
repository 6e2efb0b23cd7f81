"""Fit click-and-conversion over all impressions, as position_pctr x pcvr (Ma et al. 2018).

The tower shares the click network's representation. That network has already minimised the paper's
click term and stays fixed, so that conversions cannot make pctr worse.
"""

import torch
from torch import Tensor

from topslot_training.job import log_loss
from topslot_training.methods.conversion.task import Task
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan


def entire_space_losses(click_chance: Tensor, logit: Tensor, click: Tensor, outcome: Tensor) -> Tensor:
    return log_loss(click_chance * logit.sigmoid(), click * outcome)


def esmm(task: Task) -> Plan[OutcomeTower]:
    tower = task.tower()

    def loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            click_chance = task.click(batch.inputs, calibrated=False)
        losses = entire_space_losses(click_chance, tower(task.shared(batch)), batch.label, batch.outcome)
        return batch.mean(losses) / task.click_rate

    yield task.stage("esmm", task.step(loss, tower))
    return tower
