"""The click network: Base, Prediction and a Bypass.

Base reads a row twice. Its *wide* half adds up a logit from each id's effect, the numbers and the
dot products of all pairs of embeddings; its *deep* half is a stack of layers over the same inputs.
Together they are Z_A. Prediction turns the deep half into a correction of the wide logit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot.features.encoder import SIDES
from topslot.types import Floats
from topslot_training import config
from topslot_training.data.encoding import Encoding
from topslot_training.model.bypass import Bypass
from topslot_training.model.layers import LOGIT_LIMIT, Inputs, SplitLinear, hidden_layers, output_layer
from topslot_training.model.sides import IdTables, Side

_CONTENT_LAYERS = (48, 24)


class Representation(NamedTuple):
    deep: Tensor
    wide_logit: Tensor
    vectors: list[Tensor]
    """What Base was given: one for each side."""

    def z_a(self) -> Tensor:
        return torch.cat([self.deep.float(), self.wide_logit], 1)


class Content(nn.Module):
    """What the numbers alone say about an ad, before any of its clicks. It leaves running counters out."""

    keep: Tensor

    def __init__(self, sides: list[Side], counters: set[str]) -> None:
        super().__init__()
        self._names = [f"{side.name}_numbers" for side in sides if side.numbers]
        self._widths = [len(side.numbers) for side in sides if side.numbers]
        self.register_buffer("keep", torch.tensor([float(n not in counters) for side in sides for n in side.numbers]))
        self.first = SplitLinear(self._widths, _CONTENT_LAYERS[0])
        self.rest = nn.Sequential(nn.ReLU(), *hidden_layers(_CONTENT_LAYERS), output_layer(_CONTENT_LAYERS[-1]))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [inputs[name] * keep for name, keep in zip(self._names, self.keep.split(self._widths), strict=True)]
        logit: Tensor = self.rest(self.first(parts))
        return logit


class Base(nn.Module):
    halves: Tensor

    def __init__(self, encoding: Encoding, embedding: int, hidden: list[int], with_effects: bool) -> None:
        super().__init__()
        self.tables = IdTables(encoding, embedding, with_effects)
        self.sides = [side for name in SIDES if (side := Side(name, encoding.schema, self.tables)).width]
        self._registered = nn.ModuleList(self.sides)
        self.wide = SplitLinear([side.signals.shape[1] for side in self.sides], 1, zero=True)
        self.wide.add(torch.tensor([x for s in self.sides for x in [1.0, 0.0] * s.effects + [0.0] * len(s.numbers)]))
        self.early = SplitLinear([side.signals.shape[1] for side in self.sides], 1, zero=True)
        self.content: Content | None = None
        self.first, self.rest = SplitLinear([side.width for side in self.sides], hidden[0]), hidden_layers(hidden)
        self.from_wide = nn.Parameter(torch.empty(hidden[0], 1).uniform_(-0.1, 0.1))
        self.register_buffer("halves", torch.tensor([[0.5]] * embedding + [[0.0]]), persistent=False)
        self._first_order = float(not with_effects)
        self.half_precision = False

    def signals(self, found: Representation) -> list[Tensor]:
        """Side by side: each id's effect and its certainty, then the numbers."""
        return [vector @ side.signals for side, vector in zip(self.sides, found.vectors, strict=True)]

    def is_number(self) -> Tensor:
        """Which of the signals are numbers, and not effects."""
        return torch.tensor(
            [x for s in self.sides for x in [False] * 2 * s.effects + [True] * len(s.numbers)], dtype=torch.bool
        )

    def on_numbers(self, slopes: Floats) -> Tensor:
        """Weights for all signals: these on the numbers, and 0 on the effects."""
        is_number = self.is_number()
        return torch.zeros(len(is_number)).masked_scatter(is_number, torch.tensor(slopes, dtype=torch.float32))

    def forward(self, inputs: Inputs, steer: Tensor | None = None) -> Representation:
        vectors = [side(inputs, self.tables) for side in self.sides]
        sums = self._sums(vectors)
        linear = sums[:, -1:]
        if self.content:
            linear = linear + self.content(inputs)
        # Each new shape costs bfloat16 a compilation, which a part's odd last batch would not repay.
        halved = self.half_precision and self.training and len(sums) % 32 == 0
        with torch.autocast(sums.device.type, torch.bfloat16, enabled=halved):
            first = self.first(vectors, steer)
            if self.content:
                first = torch.addmm(first, (linear - self.wide.bias).detach(), self.from_wide.T)
            deep = self.rest(first.relu_())
        found = Representation(deep, torch.addmm(linear, sums * sums, self.halves), vectors)
        if "earliness" in inputs:
            # Early in a log the effects know little and a counter knows more. That must not be carried into serving.
            return found._replace(
                wide_logit=found.wide_logit + inputs["earliness"][:, None] * self.early(self.signals(found))
            )
        return found

    def _sums(self, vectors: list[Tensor]) -> Tensor:
        """The sum of the embeddings, then the wide logit's linear terms, in one product for each side.

        All pairs' dot products add up to half of the sum's squared length, less the embeddings' own.
        Where ids have no effects, an embedding's first number serves as one.
        """
        sums = nn.functional.pad(self.wide.bias, (self.tables.width, 0))
        for side, weights, vector in zip(self.sides, self.wide.weights, vectors, strict=True):
            linear = (
                (side.signals * weights).sum(1, keepdim=True)
                - side.squares / 2
                + self._first_order * side.summed[:, :1]
            )
            sums = torch.addmm(sums, vector, torch.cat([side.summed, linear], 1))
        return sums


class Calibration(nn.Module):
    """Carries the logit from the ads that the old ranker chose over to all eligible ones."""

    def __init__(self, base: Base) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))
        self.shift = SplitLinear([weight.shape[1] for weight in base.wide.weights], 1, zero=True)

    def forward(self, logit: Tensor, signals: list[Tensor]) -> Tensor:
        calibrated: Tensor = logit * self.scale + self.shift(signals)
        return calibrated


class ClickNetwork(nn.Module):
    def __init__(self, encoding: Encoding, shape: config.Network, bypass: Bypass, with_effects: bool = False) -> None:
        super().__init__()
        in_base = shape.hidden[:-1] or shape.hidden
        self.base = Base(encoding, shape.embedding, in_base, with_effects)
        self.prediction = hidden_layers(shape.hidden[len(in_base) - 1 :])
        self.output = output_layer(shape.hidden[-1])
        self.bypass = bypass
        self.calibration: Calibration | None = None
        self.z_a_width = in_base[-1] + 1

    def represent(self, inputs: Inputs) -> Representation:
        found: Representation = self.base(inputs, self.bypass.steer(inputs))
        return found

    def logit(self, found: Representation, calibrated: bool = True) -> Tensor:
        """The appeal of each row, before position. Training fits it to the logged rows, uncalibrated."""
        with torch.autocast(found.deep.device.type, torch.bfloat16, enabled=found.deep.dtype == torch.bfloat16):
            last = self.prediction(found.deep)
        logit: Tensor = self.output(last.float()) + found.wide_logit
        if self.calibration and calibrated and not self.training:
            logit = self.calibration(logit, self.base.signals(found))
        return logit.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)

    def forward(self, inputs: Inputs, calibrated: bool = True) -> Tensor:
        """The probability of a click at each row's `position_ctr`."""
        chance: Tensor = self.bypass(self.logit(self.represent(inputs), calibrated).squeeze(1), inputs)
        return chance
