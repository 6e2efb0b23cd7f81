"""Two debiased towers label the rows on which they agree, and a third learns from them (Saito 2020)."""

from torch import Tensor, nn

from topslot_training.conversions.doubly_robust import dr_jl
from topslot_training.conversions.task import Task, cross_entropy
from topslot_training.conversions.weighting import ips
from topslot_training.fitting.batches import Batch
from topslot_training.fitting.loop import Plan
from topslot_training.networks.outcome import OutcomeTower

_AGREEMENT = 0.05


def agreed_loss(logits: list[Tensor], weight: Tensor) -> Tensor:
    """The first two are the labellers'. Rows on which they differ are left out, and that may be all."""
    first, second = (logit.detach().sigmoid() for logit in logits[:2])
    kept = weight * ((first - second).abs() <= _AGREEMENT)
    return sum(kept @ cross_entropy(logit, first) for logit in logits) / kept.sum().clamp(min=1e-12)


def tri_training(task: Task) -> Plan[OutcomeTower]:
    served = task.tower()
    towers = nn.ModuleList([(yield from ips(task)), (yield from dr_jl(task)), served])

    def loss(batch: Batch) -> Tensor:
        return agreed_loss([tower(task.shared(batch)) for tower in towers], batch.weight) / task.click_rate

    yield task.stage("tri-training", task.step(loss, towers))
    return served
