"""Two debiased towers label the rows on which they agree, and a third learns from them (Saito 2020)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from topslot_training.methods.conversion.doubly_robust import dr_jl
from topslot_training.methods.conversion.task import Task, cross_entropy
from topslot_training.methods.conversion.weighting import ips
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan

_AGREEMENT = 0.05


def agreed_loss(labellers: list[Tensor], logits: list[Tensor], weight: Tensor) -> Tensor:
    """Rows on which the two labellers' logits differ are left out, and that may be all of them."""
    first, second = (logit.sigmoid() for logit in labellers)
    kept = weight * ((first - second).abs() <= _AGREEMENT)
    losses = torch.stack([cross_entropy(logit, first) for logit in logits]).sum(0)
    return kept @ losses / kept.sum().clamp(min=1e-12)


def tri_training(task: Task) -> Plan[OutcomeTower]:
    pair, served = [(yield from ips(task)), (yield from dr_jl(task))], task.tower()
    labellers: list[OutcomeTower] = []

    def loss(batch: Batch) -> Tensor:
        shared = task.shared(batch)
        labels, logits = ([tower(shared) for tower in towers] for towers in (labellers, [*pair, served]))
        return agreed_loss(labels, logits, batch.weight) / task.click_rate

    stage = task.stage("tri-training", task.step(loss, nn.ModuleList([*pair, served])))
    for _ in range(stage.epochs):
        labellers[:] = [deepcopy(tower).requires_grad_(False) for tower in pair]
        yield stage.once()
    return served
