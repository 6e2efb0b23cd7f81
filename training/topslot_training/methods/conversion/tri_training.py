"""Two debiased towers label the rows on which they agree, and a third learns from them (Saito 2020)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from topslot_training.methods.conversion.doubly_robust import dr_jl
from topslot_training.methods.conversion.problem import OutcomeProblem
from topslot_training.methods.conversion.weighting import ips
from topslot_training.model.outcome import OutcomeTower
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.stage import Plan

_AGREEMENT = 0.05  # between the labellers' probabilities: wider keeps more rows, with worse labels


def agreed_loss(labellers: list[Tensor], logits: list[Tensor], weight: Tensor) -> Tensor:
    """Rows on which the two labellers' logits differ are left out, and that may be all of them."""
    first, second = (logit.sigmoid() for logit in labellers)
    kept = weight * ((first - second).abs() <= _AGREEMENT)
    losses = torch.stack([log_loss(first, logit.sigmoid()) for logit in logits]).sum(0)
    return kept @ losses / kept.sum().clamp(min=1e-12)


def tri_training(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    pair, served = [(yield from ips(problem)), (yield from dr_jl(problem))], problem.tower()
    labellers: list[OutcomeTower] = []

    def loss(batch: Batch) -> Tensor:
        given = problem.inputs(batch)
        labels, logits = ([tower(given) for tower in towers] for towers in (labellers, [*pair, served]))
        return agreed_loss(labels, logits, batch.weight) / problem.click_rate

    stage = problem.stage("tri-training", problem.step(loss, nn.ModuleList([*pair, served])))
    for _ in range(stage.epochs):
        labellers[:] = [deepcopy(tower).requires_grad_(False) for tower in pair]
        yield stage.once()
    return served
