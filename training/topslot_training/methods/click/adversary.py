"""The Bias net and the two alternating steps of Moore et al. 2018 (arXiv 1804.06909)."""

import numpy as np
import torch
from torch import Tensor, nn

from topslot_training.job import Job, log_loss
from topslot_training.model.click import ClickNetwork
from topslot_training.model.layers import hidden_layers
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.step import Step

_HIDDEN = 32


def squared_covariance(b: Tensor, guess: Tensor, weight: Tensor) -> Tensor:
    """The square of the weighted sample covariance; 0 for fewer than two rows."""
    if len(b) < 2:
        return guess.sum() * 0
    share = weight / weight.sum()
    covariance = share @ ((b - share @ b) * (guess - share @ guess)) * len(b) / (len(b) - 1)
    return covariance**2


class BiasNet(nn.Module):
    """Guesses b, the observed CTR of a row's position, from Z_A. Over the log, b has mean 0 and variance 1."""

    b: Tensor

    def __init__(self, job: Job, network: ClickNetwork) -> None:
        super().__init__()
        views = job.log.views
        ctrs = job.observed_ctrs[: len(views)].astype(float)
        centred = ctrs - np.average(ctrs, weights=views)
        b = centred / max(np.sqrt(np.average(centred**2, weights=views)), 1e-9)
        self.register_buffer("b", torch.tensor(np.append(0, b), dtype=torch.float32))
        self.layers = nn.Sequential(*hidden_layers([network.z_a_width, _HIDDEN]), nn.Linear(_HIDDEN, 1))
        self._network = [network]  # in a list, so that it is not a part of this module
        self.to(job.device)

    def forward(self, z_a: Tensor) -> Tensor:
        guess: Tensor = self.layers(z_a).squeeze(1)
        return guess

    def squared_errors(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            z_a = self._network[0].represent(batch.inputs).z_a()
        errors: Tensor = (self(z_a) - self.b[batch.position]) ** 2
        return errors

    def step(self) -> Step:
        return Step(lambda batch: batch.mean(self.squared_errors(batch)), self)


def adversarial_steps(job: Job, network: ClickNetwork, weight: float) -> list[Step]:
    """The loss is (1 - weight) CE / H + weight Cov(b, b')^2, up to a constant factor.

    H is the entropy of the log's click rate. With it and a standardised b, a weight means the same on any log.
    """
    if not weight:
        return [Step(lambda batch: batch.mean(log_loss(network(batch.inputs), batch.label)), network)]
    bias, rate = BiasNet(job, network), torch.tensor(job.log.clicks.sum() / job.total_weight)
    strength = float(log_loss(rate, rate)) * weight / (1 - weight)

    def loss(batch: Batch) -> Tensor:
        found = network.represent(batch.inputs)
        chance = network.bypass(network.logit(found).squeeze(1), batch.inputs)
        leak = squared_covariance(bias.b[batch.position], bias(found.z_a()), batch.weight)
        return batch.mean(log_loss(chance, batch.label)) + strength * leak

    return [bias.step(), Step(loss, network)]
