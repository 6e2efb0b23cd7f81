"""A click needs the slot to be examined and the ad to be relevant; both are learned together (Guo et al. 2019).

The paper serves the relevance alone. Here it is multiplied by the top slot's examination, to be a probability there.
"""

import numpy as np
import torch
from torch import Tensor, nn

from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.model.layers import Inputs
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan

_PACE = 5.0  # lets these few weights move as fast as a layer's output does


class Examination(Bypass):
    """A learned probability for each slot, which multiplies the relevance."""

    def __init__(self, ctrs: np.ndarray) -> None:
        super().__init__(ctrs)
        self.logits = nn.Parameter(torch.full((len(ctrs),), 1 / _PACE))

    def forward(self, logit: Tensor, inputs: Inputs) -> Tensor:
        return (_PACE * self.logits).sigmoid().index_select(0, self.slot(inputs)) * logit.sigmoid()


def pal(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    return fit_plainly(data, trainer, Examination(data.observed_ctrs))
