"""The Bias net, which tries to tell a row's position from what Base made of it."""

import numpy as np
import torch
from torch import Tensor, nn

from topslot.types import Floats
from topslot_training.model.layers import ParameterGroup, hidden_layers, weight_matrices

_HIDDEN = 32


def squared_covariance(b: Tensor, guess: Tensor, weight: Tensor) -> Tensor:
    """The square of the weighted sample covariance; 0 for fewer than two rows."""
    if len(b) < 2:
        return guess.sum() * 0
    share = weight / weight.sum()
    covariance = share @ ((b - share @ b) * (guess - share @ guess)) * len(b) / (len(b) - 1)
    return covariance**2


class BiasNet(nn.Module):
    """From Z_A [row, width] to a guess [row] at b, the standardised CTR of the row's position."""

    b: Tensor
    """By position, counted from 1."""

    def __init__(self, width: int, b: Floats) -> None:
        super().__init__()
        self.register_buffer("b", torch.tensor(np.append(0, b), dtype=torch.float32))
        self.layers = nn.Sequential(*hidden_layers([width, _HIDDEN]), nn.Linear(_HIDDEN, 1))

    def parameter_groups(self) -> list[ParameterGroup]:
        return [weight_matrices(self.layers)]

    def forward(self, z_a: Tensor) -> Tensor:
        guess: Tensor = self.layers(z_a).squeeze(1)
        return guess
