"""The click network: Base, Prediction and a Bypass (Moore et al. 2018).

Base reads a row twice. Its *linear* half weighs the row's signals: the wide model's effects and content, and the
numbers. To that it adds the embeddings' dot products. Its *deep* half is a backbone over the same inputs. Together they
are Z_A. Prediction turns the deep half into a correction of the linear one, and the Bypass brings in position.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot.features.scaling import NUMBER_LIMIT
from topslot.features.schema import Schema
from topslot.types import Floats
from topslot_training import config
from topslot_training.model.backbones import Backbone
from topslot_training.model.backbones.mlp import Mlp
from topslot_training.model.bypass import Bypass
from topslot_training.model.embeddings import Embeddings, embedded_fields
from topslot_training.model.layers import (
    DEEP_PRECISION,
    LOGIT_LIMIT,
    Inputs,
    ParameterGroup,
    Part,
    SplitLinear,
    weight_matrices,
)
from topslot_training.model.sides import joint_scope, numbers_of, parts_of, sides_of
from topslot_training.model.wide import Content, Effects, WideSignals
from topslot_training.stats.effects.content import ContentBasis, ContentWeights
from topslot_training.stats.effects.posterior import MOST_FAMILIARITY

_PRUNING_TOLERANCE = 2e-5  # on the logit, which keeps a probability well within the export's 1e-5
_BFLOAT16_MULTIPLE = 32  # each new shape costs bfloat16 a compilation, which a part's odd last batch would not repay


class Representation(NamedTuple):
    """What Base makes of some rows."""

    deep: Tensor
    """[row, the backbone's width]"""
    linear: Tensor
    """[row, 1], a logit"""
    effects: list[Tensor]
    """As in `WideSignals`, or empty for a network without a wide model."""
    numbers: list[Tensor]

    def z_a(self) -> Tensor:
        return torch.cat([self.deep.float(), self.linear], 1)


class Calibration(nn.Module):
    """Carries the logit from the ads that the old ranker chose over to all eligible ones."""

    def __init__(self, numbers: list[Part], scale: float, slopes: Floats, level: float) -> None:
        super().__init__()
        self.scale, self.shift = scale, SplitLinear(numbers, 1, zero=True).requires_grad_(False)
        self.shift.add(torch.tensor(slopes), level)

    def forward(self, logit: Tensor, numbers: list[Tensor]) -> Tensor:
        calibrated: Tensor = logit * self.scale + self.shift(numbers)
        return calibrated


class ClickNetwork(nn.Module):
    """Gives the probability of a click at each row's `position_ctr`.

    A network `with_wide` needs `set_wide` before it can score rows that do not bring their own signals. Without a wide
    model, the embeddings carry the ids' effects.
    """

    level: Tensor

    def __init__(self, schema: Schema, shape: config.Network, bypass: Bypass, level: float, with_wide: bool) -> None:
        super().__init__()
        self.sides, self.bypass, self.with_wide = sides_of(schema), bypass, with_wide
        self.register_buffer("level", torch.tensor(level))
        self.number_parts = parts_of(self.sides, lambda side: side.numbers)
        effects = parts_of(self.sides, lambda side: 2 * len(side.fields) * with_wide)
        content = [Part(1, joint_scope(self.number_parts))] * with_wide
        self._embedding_parts = parts_of(self.sides, lambda side: shape.embedding * len(embedded_fields(side)))
        signals = effects + self.number_parts + content
        self.linear, self.early = SplitLinear(signals, 1, zero=True), SplitLinear(signals, 1, zero=True)
        trust = [1.0, 0.0] * (len(schema.fields) * with_wide) + [0.0] * len(schema.numbers) + [1.0] * with_wide
        self.linear.add(torch.tensor(trust))  # the first guess is the wide model as it stands
        self.backbone: Backbone = Mlp([*signals, *self._embedding_parts, Part(1, joint_scope(signals))], shape.hidden)
        self.effects: Effects | None = None
        self.content: Content | None = None
        self.embeddings: Embeddings | None = None
        self.calibration: Calibration | None = None
        self.half_precision = False

    def set_wide(self, table: Floats, basis: ContentBasis, weights: ContentWeights) -> None:
        """`table` is [vocabulary row, effect or familiarity]."""
        self.effects = Effects(self.sides, table).to(self.level.device)
        self.content = Content(basis, weights, self.number_parts).to(self.level.device)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [weight_matrices(self.early, precision=DEEP_PRECISION)]

    @property
    def is_untrained(self) -> bool:
        """Then it gives the wide model's logit as it stands."""
        return not self.linear.bias.any()

    def represent(self, inputs: Inputs, wide: WideSignals | None = None) -> Representation:
        numbers = numbers_of(self.sides, inputs)
        if wide is None and self.effects and self.content:
            wide = WideSignals(self.effects(inputs), self.content(numbers))
        signals = [*wide.effects, *numbers, _limited(wide.content - self.level)] if wide else numbers
        linear = self.linear(signals)
        if wide and wide.earliness is not None:
            # Early in a log the effects know little and a counter knows more. That must not be carried into serving.
            linear = linear + wide.earliness * self.early(signals)
        embedded = self.embeddings(inputs) if self.embeddings else []
        with self._precision(len(linear) if self.training else 1):
            parts = [
                *signals,
                *(embedded or [None] * len(self._embedding_parts)),
                _limited(linear.detach()) if wide else None,
            ]
            deep = self.backbone.base(parts, self.bypass.steer(inputs))
        if self.embeddings:
            linear = linear + self.embeddings.interactions(embedded, first_order=not self.with_wide)
        return Representation(deep, linear + self.level, wide.effects if wide else [], numbers)

    def logit(self, found: Representation) -> Tensor:
        """The relevance of each row before position, as [row, 1]. Training fits it to the logged rows."""
        with self._precision(len(found.deep) if self.training else 1):
            correction = self.backbone.prediction(found.deep)
        return _limited(found.linear + correction.float())

    def calibrated(self, logit: Tensor, found: Representation) -> Tensor:
        return _limited(self.calibration(logit, found.numbers)) if self.calibration else logit

    def forward(self, inputs: Inputs, wide: WideSignals | None = None) -> Tensor:
        """As [row], on the logged rows' terms: without the calibration."""
        probability: Tensor = self.bypass(self.logit(self.represent(inputs, wide)).squeeze(1), inputs)
        return probability

    def _precision(self, rows: int) -> torch.autocast:
        halved = self.half_precision and rows % _BFLOAT16_MULTIPLE == 0
        return torch.autocast(self.level.device.type, torch.bfloat16, enabled=halved)

    @torch.no_grad()
    def prune(self) -> list[int]:
        """Take out the hidden units that no input can make matter, and return the widths that remain."""
        self.zero_grad()
        largest_effect = torch.zeros(2)
        if self.effects and len(self.effects.table.weight):
            largest_effect = self.effects.table.weight.abs().amax(0)
        limits: list[Tensor | None] = [
            torch.cat(
                [torch.tensor([LOGIT_LIMIT, MOST_FAMILIARITY] * len(side.bags)), largest_effect.repeat(len(side.ids))]
            )
            for side in self.sides
            if side.fields and self.with_wide
        ]
        limits += [torch.full((part.width,), NUMBER_LIMIT) for part in self.number_parts]
        limits += [torch.tensor([LOGIT_LIMIT])] * self.with_wide
        largest = float(self.embeddings.table.weight.abs().max()) if self.embeddings else 0.0
        limits += [torch.full((part.width,), largest) for part in self._embedding_parts]
        limits.append(torch.tensor([LOGIT_LIMIT]))
        gain = abs(self.calibration.scale) if self.calibration else 1.0
        return self.backbone.prune(limits, -1 if self.bypass.steers else _PRUNING_TOLERANCE / max(gain, 1))


def _limited(logit: Tensor) -> Tensor:
    return logit.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
