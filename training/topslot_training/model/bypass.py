"""The Bypass: the only way by which position reaches a prediction. Its input is `position_ctr`."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from topslot.types import Floats
from topslot_training.model.layers import LOGIT_LIMIT, Inputs, output_layer

_PRIOR_VIEWS = 1.0  # given to a position with no clicks, so that its CTR is above 0


def observed_ctrs(clicks: Floats, views: Floats) -> Floats:
    """Each position's CTR, nudged by a few parts in a million where needed so that no two are equal."""
    unclicked = _PRIOR_VIEWS * (clicks == 0)
    ctrs: Floats = ((clicks + unclicked * clicks.sum() / views.sum()) / (views + unclicked)).astype(np.float32)
    for slot in range(len(ctrs)):
        while ctrs[slot] in ctrs[:slot]:
            ctrs[slot] *= 1 - 1e-6
    return ctrs


class Bypass(nn.Module):
    """As it stands here it ignores position. `table[segment, slot]` is its input for each slot."""

    held: ClassVar[bool] = False
    """Whether a lower slot's probability is the top slot's times the curve."""
    steers: ClassVar[bool] = False
    """Whether it reaches into Base."""
    ctrs: Tensor

    def __init__(self, table: Floats) -> None:
        super().__init__()
        self.table = np.atleast_2d(table).astype(np.float32)
        self.register_buffer("ctrs", torch.from_numpy(self.table[0]), persistent=False)

    def slot(self, inputs: Inputs) -> Tensor:
        """The slot, from 0, whose CTR is nearest to the input."""
        return (inputs["position_ctr"][:, None] - self.ctrs).abs().argmin(1)

    def steer(self, inputs: Inputs) -> Tensor | None:
        """Something to add inside Base's first layer."""
        return None

    def forward(self, logit: Tensor, inputs: Inputs) -> Tensor:
        """From each row's relevance, as a logit, to its probability of a click at its `position_ctr`."""
        return logit.sigmoid()


class HeldBypass(Bypass):
    """Held to the measured curve. A slot's input is the position-1 CTR times its examination."""

    held = True

    def forward(self, logit: Tensor, inputs: Inputs) -> Tensor:
        return logit.sigmoid() * (inputs["position_ctr"] / self.ctrs[0])


class AdditiveBypass(Bypass):
    """Adds to the logit."""

    def shift(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, logit: Tensor, inputs: Inputs) -> Tensor:
        return (logit + self.shift(inputs)).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).sigmoid()


class FreeBypass(AdditiveBypass):
    """A small net on the observed position CTR, learned with the rest (Moore et al. 2018)."""

    def __init__(self, table: Floats) -> None:
        super().__init__(table)
        self._mean, self._deviation = float(self.table.mean()), float(self.table.std()) or 1.0
        self.layers = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), output_layer(8))

    def shift(self, inputs: Inputs) -> Tensor:
        shift: Tensor = self.layers((inputs["position_ctr"][:, None] - self._mean) / self._deviation).squeeze(1)
        return shift
