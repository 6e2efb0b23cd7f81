"""Fit click-and-conversion over all impressions, as position_pctr x pcvr (Ma et al. 2018).

The tower shares the click network's representation. That network has already minimised the paper's
click term and stays fixed, so that conversions cannot make pctr worse.
"""

from torch import Tensor

from topslot_training.methods.conversion.problem import OutcomeProblem
from topslot_training.model.outcome import OutcomeTower
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.stage import Plan


def entire_space_losses(click_probability: Tensor, seen_rate: Tensor, click: Tensor, outcome: Tensor) -> Tensor:
    """`seen_rate` is the probability that a click has converted by now."""
    return log_loss(click * outcome, click_probability * seen_rate)


def esmm(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    tower = problem.tower()

    def loss(batch: Batch) -> Tensor:
        given = problem.inputs(batch)
        click_probability = problem.click.bypass(given.logit.squeeze(1), batch.inputs).detach()
        losses = entire_space_losses(
            click_probability, tower(given).sigmoid() * batch.maturity, batch.label, batch.outcome
        )
        return batch.mean(losses) / problem.click_rate

    yield problem.stage("esmm", problem.step(loss, tower))
    return tower
