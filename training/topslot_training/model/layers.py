"""Building blocks for networks whose inputs come in a context side and a candidate side."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from topslot.features.encoder import list_names

Inputs = dict[str, Tensor]
"""The encoder's arrays, by the names that the graph gives them."""

LOGIT_LIMIT = 15.0


class Table(nn.Module):
    """Rows that are updated only when they are looked up.

    `decay[row]` is the row's prior precision over how often it occurs, so that the penalties on all
    of its occurrences add up to one normal prior.
    """

    decay: Tensor

    def __init__(self, rows: int, width: int, rate: float, spread: float = 0.0) -> None:
        super().__init__()
        self.weight, self.rate = nn.Parameter(torch.empty(rows, width).normal_(0, spread)), rate
        self.lookups: list[tuple[Tensor, Tensor]] = []
        """Since the last step: the rows asked for, and the copies of them that gradients flow to."""
        self.register_buffer("decay", torch.zeros(rows), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and self.weight.requires_grad and torch.is_grad_enabled()):
            return nn.functional.embedding(rows, self.weight)
        found = nn.functional.embedding(rows, self.weight.detach()).requires_grad_()
        self.lookups.append((rows, found))
        return found


class SplitLinear(nn.Module):
    """A linear layer over parts side by side. A part with one row stands for all rows, and is computed once."""

    def __init__(self, widths: Sequence[int], out: int, zero: bool = False) -> None:
        super().__init__()
        limit = 0 if zero else max(sum(widths), 1) ** -0.5
        self.weights = nn.ParameterList(torch.empty(out, width).uniform_(-limit, limit) for width in widths)
        self.bias = nn.Parameter(torch.empty(out).uniform_(-limit, limit))

    def forward(self, parts: Sequence[Tensor], onto: Tensor | None = None) -> Tensor:
        total: Tensor = self.bias
        weights: Sequence[Tensor] = list(self.weights)
        if self.training:  # no part is shared, and one product is quicker than several
            parts, weights = [torch.cat(list(parts), 1)], [torch.cat(list(weights), 1)]
        for part, weight in zip(parts, weights, strict=True):
            if weight.shape[1]:
                total = torch.addmm(total, part, weight.T)
        return total if onto is None else total + onto

    @torch.no_grad()
    def add(self, weights: Tensor, bias: float = 0.0) -> None:
        """Add to the weights, given as one row across all parts."""
        for weight, change in zip(self.weights, weights.split([w.shape[1] for w in self.weights], -1), strict=True):
            weight += change.to(weight)
        self.bias.add_(bias)


def hidden_layers(sizes: Sequence[int]) -> nn.Sequential:
    """ReLU layers from sizes[0] inputs through each later size."""
    return nn.Sequential(*(m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.ReLU(inplace=True))))


def output_layer(width: int) -> nn.Linear:
    """It starts at zero, so that whatever it is added to is the first guess."""
    layer = nn.Linear(width, 1)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mean_of_list(inputs: Inputs, index: int, vectors: Tensor) -> Tensor:
    """Each row's mean over a list feature, given a vector for each of its tokens."""
    _, owners, sizes = (inputs[name] for name in list_names(index))
    return vectors.new_zeros(sizes.shape[0], vectors.shape[1]).index_add(0, owners, vectors) / sizes[:, None]
