"""Model the outcome together with the probability of seeing it, which may depend on the outcome itself.

What `conversion.observation` gives that second model picks the variant. Nothing: CPT-v. The item:
Logit-vd (Marlin et al. 2007, 2009). User and item, whose factors then interact: MF-MNAR
(Hernandez-Lobato et al. 2014). A list of friends too: the social variant (Chen et al. 2018).
"""

import torch
from torch import Tensor, nn

from topslot_training.methods.conversion.problem import OutcomeProblem
from topslot_training.model.layers import Table
from topslot_training.model.outcome import OutcomeTower
from topslot_training.model.sides import mean_of_bag, tokens_of
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.stage import Plan

_FACTORS = 8
_FACTOR_RATE, _INITIAL_DEVIATION = 0.1, 0.01
_PRECISION = 4.0  # of the factors' prior. The model is weakly identified, so it is kept tight.


def joint_losses(rate: Tensor, seen_if: Tensor, observed: Tensor, outcome: Tensor, maturity: Tensor) -> Tensor:
    """`seen_if` is [row, 2]: the probability of being seen if the final outcome is 0, and if it is 1.

    A seen row without a conversion either will never have one, or has one still to come.
    """
    if_not, if_so = seen_if.unbind(1)
    seen = torch.lerp(if_not, if_so, rate)
    return log_loss(observed, seen) + observed * log_loss(outcome, rate * if_so * maturity / seen)


class Observation(nn.Module):
    """Gives `seen_if` from the ids of some features, the outcome and the position."""

    by_position: Tensor

    def __init__(self, problem: OutcomeProblem, features: list[str]) -> None:
        super().__init__()
        data, fields = problem.data, problem.data.schema.fields
        chosen = [[field.features for field in fields].index((name,)) for name in features]
        bags = sum(f.bag for f in fields)
        self._bags, self._columns = [i for i in chosen if i < bags], [i - bags for i in chosen if i >= bags]
        self.factors = Table(
            torch.empty(len(data.encoding.keys), _FACTORS).normal_(0, _INITIAL_DEVIATION), _FACTOR_RATE, len(features)
        )
        self.factors.decay.copy_(_PRECISION / torch.tensor(data.encoding.counts).clamp(min=data.log.mean_weight))
        self.by_outcome = nn.Parameter(torch.full((2,), problem.click_rate).logit())
        self.register_buffer("by_position", torch.tensor([0, *data.curve.table()[0]]))

    def forward(self, batch: Batch) -> Tensor:
        inputs = batch.inputs
        vectors = [mean_of_bag(inputs, bag, self.factors(tokens_of(inputs, bag)))[:, None] for bag in self._bags]
        if self._columns:
            ids = torch.cat([inputs[name] for name in ("context_ids", "candidate_ids") if name in inputs], 1)
            vectors.append(self.factors(ids[:, self._columns]))
        logits: Tensor = self.by_outcome
        if vectors:  # each id's first number is its own term, and all pairs of ids interact
            each = torch.cat(vectors, 1)
            products = (each.sum(1).square().sum(1) - each.square().sum((1, 2))) / 2
            logits = logits + (each[..., 0].sum(1) + products)[:, None]
        return (logits.sigmoid() * self.by_position[batch.position, None]).clamp(1e-6, 1 - 1e-6)


def joint(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    config, tower = problem.data.config, problem.tower()
    features = config.conversion.observation
    if features is None:
        features = [name for name in config.features.categorical if name == config.columns.ad]
    observation = Observation(problem, features).to(problem.click.level.device)

    def loss(batch: Batch) -> Tensor:
        rate = tower(problem.inputs(batch)).sigmoid()
        return (
            batch.mean(joint_losses(rate, observation(batch), batch.label, batch.outcome, batch.maturity))
            / problem.click_rate
        )

    yield problem.stage("joint", problem.step(loss, nn.ModuleList([tower, observation])))
    return tower
