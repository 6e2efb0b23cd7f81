"""A click needs the slot to be seen and the ad to appeal; both are learned together (Guo et al. 2019).

The paper serves the appeal alone. Here it is multiplied by seen(1), to be a top-slot probability.
"""

import numpy as np
import torch
from torch import Tensor, nn

from topslot_training.job import Fit, Job
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.model.bypass import Bypass
from topslot_training.model.layers import Inputs
from topslot_training.trainer.loop import Plan

_PACE = 5.0  # lets these few weights move as fast as a layer's output does


class Seen(Bypass):
    def __init__(self, ctrs: np.ndarray) -> None:
        super().__init__(ctrs)
        self.logits = nn.Parameter(torch.full((len(ctrs),), 1 / _PACE))

    def forward(self, logit: Tensor, inputs: Inputs) -> Tensor:
        return (_PACE * self.logits).sigmoid().index_select(0, self.slot(inputs)) * logit.sigmoid()


def pal(job: Job) -> Plan[Fit]:
    return fit_plainly(job, Seen(job.observed_ctrs))
