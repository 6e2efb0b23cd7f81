"""Model the outcome together with the chance of seeing it, which may depend on the outcome itself.

What `conversion.observation` gives that second model picks the variant. Nothing: CPT-v. The item:
Logit-vd (Marlin et al. 2007, 2009). User and item, whose factors then interact: MF-MNAR
(Hernandez-Lobato et al. 2014). A list of friends too: the social variant (Chen et al. 2018).
"""

import torch
from torch import Tensor, nn

from topslot.features.encoder import list_names
from topslot_training.methods.conversion.task import Task, cross_entropy
from topslot_training.model.layers import Table, mean_of_list
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan

_FACTORS = 8
_PRECISION = 4.0


def joint_losses(logit: Tensor, seen_if: Tensor, observed: Tensor, outcome: Tensor) -> Tensor:
    """`seen_if` is [row, 2]: the chance of being seen if the outcome is 0, and if it is 1."""
    if_not, if_so = seen_if.unbind(1)
    seen = cross_entropy(logit, outcome) - torch.lerp(if_not.log(), if_so.log(), outcome)
    unseen = -torch.log1p(-torch.lerp(if_not, if_so, logit.sigmoid()))
    return torch.lerp(unseen, seen, observed)


class Observation(nn.Module):
    def __init__(self, task: Task, features: list[str]) -> None:
        super().__init__()
        job, schema = task.job, task.job.encoding.schema
        fields, lists = [schema.fields.index(name) for name in features], len(schema.select("list"))
        self._lists, self._columns = [i for i in fields if i < lists], [i - lists for i in fields if i >= lists]
        self.factors = Table(len(job.encoding.fields), _FACTORS, rate=0.1, spread=0.01)
        self.factors.decay.copy_(_PRECISION / torch.tensor(job.encoding.counts).clamp(min=job.mean_weight))
        self.by_outcome = nn.Parameter(torch.full((2,), task.click_rate).logit())
        self.register_buffer("by_position", torch.tensor([0, *job.curve.table()[0]]))

    def forward(self, batch: Batch, ids: list[Tensor]) -> Tensor:
        vectors = [
            mean_of_list(batch.inputs, i, self.factors(batch.inputs[list_names(i)[0]]))[:, None] for i in self._lists
        ]
        if self._columns:
            vectors.append(self.factors(torch.cat(ids, 1)[:, self._columns]))
        logits: Tensor = self.by_outcome
        if vectors:  # each id's first number is its own term, and all pairs of ids interact
            each = torch.cat(vectors, 1)
            logits = (
                logits + (each[..., 0].sum(1) + (each.sum(1).square().sum(1) - each.square().sum((1, 2))) / 2)[:, None]
            )
        seen_if: Tensor = logits.sigmoid() * self.get_buffer("by_position")[batch.position, None]
        return seen_if.clamp(1e-6, 1 - 1e-6)


def joint(task: Task) -> Plan[OutcomeTower]:
    config, tower = task.job.config, task.tower()
    features = config.conversion.observation
    if features is None:
        features = [name for name in config.features.categorical if name == config.columns.ad]
    observation = Observation(task, features).to(task.job.device)

    def loss(batch: Batch) -> Tensor:
        shared = task.shared(batch)
        losses = joint_losses(tower(shared), observation(batch, shared.ids), batch.label, batch.outcome)
        return batch.mean(losses) / task.click_rate

    yield task.stage("joint", task.step(loss, nn.ModuleList([tower, observation])))
    return tower
