"""A second backbone, to measure the default one against: the cross layers of DCNv2 (Wang et al. 2021)."""

from torch import nn

from topslot_training.model.backbones import Backbone
from topslot_training.model.layers import DEEP_PRECISION, SplitLinear, output_layer, weight_matrices


class CrossNetwork(Backbone):
    """Projects its inputs to the first hidden size, and has a cross layer for each hidden size."""

    def __init__(self, parts, hidden):
        super().__init__()
        self.width, self.first, self.output = hidden[0], SplitLinear(parts, hidden[0]), output_layer(hidden[0])
        self.crosses = nn.ModuleList(nn.Linear(self.width, self.width) for _ in hidden)

    def base(self, parts, steer):
        crossed = first = self.first(parts) if steer is None else self.first(parts) + steer
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        return crossed

    def prediction(self, deep):
        return self.output(deep)

    def parameter_groups(self):
        return [weight_matrices(self, precision=DEEP_PRECISION)]

    def prune(self, limits, tolerance):
        return [self.width]
