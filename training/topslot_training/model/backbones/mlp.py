"""Plain ReLU layers."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from topslot_training.model.backbones import Backbone
from topslot_training.model.layers import (
    DEEP_PRECISION,
    ParameterGroup,
    Part,
    SplitLinear,
    hidden_layers,
    output_layer,
    weight_matrices,
)

_LANES = 16  # a CPU computes this many units for the price of one


class Mlp(Backbone):
    """The last hidden layer belongs to Prediction, unless it is the only one."""

    def __init__(self, parts: Sequence[Part], hidden: Sequence[int]) -> None:
        super().__init__()
        in_base = hidden[:-1] or hidden
        self.first, self.middle = SplitLinear(parts, hidden[0]), hidden_layers(in_base)
        self.last, self.output = hidden_layers(hidden[len(in_base) - 1 :]), output_layer(hidden[-1])
        self.width = in_base[-1]

    def base(self, parts: Sequence[Tensor | None], steer: Tensor | None) -> Tensor:
        first = self.first(parts)
        deep: Tensor = self.middle((first if steer is None else first + steer).relu_())
        return deep

    def prediction(self, deep: Tensor) -> Tensor:
        logit: Tensor = self.output(self.last(deep))
        return logit

    def parameter_groups(self) -> list[ParameterGroup]:
        return [weight_matrices(self, precision=DEEP_PRECISION)]

    @torch.no_grad()
    def prune(self, limits: Sequence[Tensor | None], tolerance: float) -> list[int]:
        """The prior drives units that the log does not need to zero.

        Bounds on the inputs, carried forward, say how much each unit can vary. Bounds on the weights, carried back,
        say how much of that can reach the logit. A unit that goes is replaced by the middle of its range.
        """
        later = [layer for layer in chain(self.middle, self.last) if isinstance(layer, nn.Linear)]
        ranges, readers = self._ranges(limits, later), [*later, self.output]
        reach, widths = torch.ones(1), []  # how far each of the reader's outputs can move the logit
        for writer, reader, (low, high) in reversed(list(zip([self.first, *later], readers, ranges, strict=True))):
            reach = reach @ reader.weight.abs()
            harm, order = ((high - low) / 2 * reach).sort()
            needed = len(harm) - int((harm.cumsum(0) <= tolerance / len(readers)).sum())
            kept = order[-max(1, -(-needed // _LANES)) * _LANES :].sort().values
            reader.bias.add_(reader.weight @ ((low + high) / 2).index_fill(0, kept, 0))
            reader.weight.data = reader.weight[:, kept].contiguous()
            for parameter in writer.parameters():
                parameter.data = parameter[kept].contiguous()
            reach = reach[kept]
            widths.append(len(kept))
        return widths[::-1]

    def _ranges(self, limits: Sequence[Tensor | None], later: list[nn.Linear]) -> list[tuple[Tensor, Tensor]]:
        """The least and the most that each unit of each layer can be."""
        parts = zip(self.first.weights, limits, strict=True)
        centre, radius = self.first.bias, sum(weight.abs() @ limit for weight, limit in parts if limit is not None)
        ranges = [((centre - radius).relu(), (centre + radius).relu())]
        for layer in later:
            low, high = ranges[-1]
            centre, radius = layer((low + high) / 2), layer.weight.abs() @ (high - low) / 2
            ranges.append(((centre - radius).relu(), (centre + radius).relu()))
        return ranges
