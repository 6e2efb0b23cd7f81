"""Adam, on torch's function. torch's class of that name would import its compiler, which takes two seconds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_FIXED: dict[str, Any] = {"beta1": 0.9, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}


class Adam:
    """The optimiser's state for some parameters. A lower `beta2` forgets the size of old gradients sooner."""

    def __init__(self, parameters: Sequence[Tensor], beta2: float = 0.999) -> None:
        self.parameters, self._beta2 = parameters, beta2
        self.moments = [[torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)]
        self.steps = [parameter.new_zeros(()) for parameter in parameters]

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor | None], rate: float, decay: float = 0.0) -> None:
        """A parameter without a gradient is left alone."""
        lists = self.parameters, gradients, *self.moments, self.steps
        if used := [(p, g.contiguous(), *state) for p, g, *state in zip(*lists, strict=True) if g is not None]:
            parameters, given, means, squares, steps = map(list, zip(*used, strict=True))
            adam(parameters, given, means, squares, [], steps, lr=rate, beta2=self._beta2, weight_decay=decay, **_FIXED)
