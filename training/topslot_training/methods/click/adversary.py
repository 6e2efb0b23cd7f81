"""The Bias net and the two alternating steps of Moore et al. 2018 (arXiv 1804.06909)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from topslot_training.methods.click.fit import plain_step
from topslot_training.methods.prepared import Prepared
from topslot_training.model.adversary import BiasNet, squared_covariance
from topslot_training.model.click import ClickNetwork
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.step import Step


def new_bias_net(data: Prepared, network: ClickNetwork) -> BiasNet:
    """Its target b, the observed CTR of a row's position, has mean 0 and variance 1 over the log."""
    views = data.log.views
    ctrs = data.observed_ctrs[: len(views)].astype(float)
    centred = ctrs - np.average(ctrs, weights=views)
    b = centred / max(np.sqrt(np.average(centred**2, weights=views)), 1e-9)
    return BiasNet(network.backbone.width + 1, b).to(network.level.device)


def bias_errors(bias: BiasNet, network: ClickNetwork) -> Callable[[Batch], Tensor]:
    """The Bias net's squared error on each row. No gradient reaches the network."""

    def errors(batch: Batch) -> Tensor:
        with torch.no_grad():
            z_a = network.represent(batch.inputs, batch.wide).z_a()
        squares: Tensor = (bias(z_a) - bias.b[batch.position]) ** 2
        return squares

    return errors


def bias_step(bias: BiasNet, network: ClickNetwork) -> Step:
    errors = bias_errors(bias, network)
    return Step(lambda batch: batch.mean(errors(batch)), bias)


def adversarial_steps(data: Prepared, network: ClickNetwork, weight: float) -> list[Step]:
    """The loss is (1 - weight) CE / H + weight Cov(b, b')^2, up to a constant factor.

    H is the entropy of the log's click rate. With it and a standardised b, a weight means the same on any log.
    """
    if not weight:
        return [plain_step(network)]
    bias, rate = new_bias_net(data, network), np.array(data.log.click_rate)
    strength = float(log_loss(rate, rate)) * weight / (1 - weight)

    def loss(batch: Batch) -> Tensor:
        found = network.represent(batch.inputs, batch.wide)
        probability = network.bypass(network.logit(found).squeeze(1), batch.inputs)
        leak = squared_covariance(bias.b[batch.position], bias(found.z_a()), batch.weight)
        total: Tensor = batch.mean(log_loss(batch.label, probability)) + strength * leak
        return total

    return [bias_step(bias, network), Step(loss, network)]
