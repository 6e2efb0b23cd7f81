"""Position is one more input in training, and is set to the top slot for serving."""

import numpy as np
from torch import Tensor, nn

from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.model.layers import Inputs
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan


class PositionInput(Bypass):
    """The first layer's weights for a one-hot position."""

    steers = True

    def __init__(self, ctrs: np.ndarray, width: int) -> None:
        super().__init__(ctrs)
        self.weights = nn.Embedding(len(ctrs), width)
        nn.init.normal_(self.weights.weight, std=0.1)

    def steer(self, inputs: Inputs) -> Tensor:
        shift: Tensor = self.weights(self.slot(inputs))
        return shift


def position_feature(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    return fit_plainly(data, trainer, PositionInput(data.observed_ctrs, data.config.network.hidden[0]))
