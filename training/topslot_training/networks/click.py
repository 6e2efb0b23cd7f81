"""The click network: Base, Prediction and a Bypass.

Base reads a row twice. Its *wide* half adds up a logit from each id's effect and the numbers; its
*deep* half is a stack of layers over all of that and the embeddings. Together they are Z_A.
Prediction turns the deep half into a correction of the wide logit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot.features.encoder import SIDES, list_names
from topslot.features.schema import Schema
from topslot.types import Floats
from topslot_training import config
from topslot_training.encoding import Encoding
from topslot_training.networks.bypass import Bypass
from topslot_training.networks.layers import (
    LOGIT_LIMIT,
    Inputs,
    Pairwise,
    SplitLinear,
    Table,
    hidden_layers,
    mean_of_list,
    output_layer,
    side_by_side,
)

_FALLBACK_SHARE = 0.02
_EMBEDDING_RATE = 0.05
_EMBEDDING_SPREAD = 0.01
_CONTENT_LAYERS = (48, 24)


class Representation(NamedTuple):
    deep: Tensor
    wide_logit: Tensor
    signals: list[Tensor]
    """The wide half's inputs, side by side: the effects and their certainty, then the numbers."""

    def z_a(self) -> Tensor:
        return torch.cat([self.deep.float(), self.wide_logit], 1)


class Side(nn.Module):
    """Which inputs one side has, and how wide they are."""

    fallbacks: Tensor

    def __init__(self, name: str, schema: Schema, with_effects: bool) -> None:
        super().__init__()
        context, lists = SIDES[name], schema.select("list")
        self.name, self.ids = name, schema.id_width(context)
        self.embedded = len(schema.select("categorical", context))
        self.lists = {i: schema.embedded + i for i, f in enumerate(lists) if f.context == context}
        numeric = schema.select("numeric", context)
        self.numbers = [f.name for f in numeric] + [f.name for f in numeric if f.optional]
        self.effects = self.ids if with_effects else 0
        self.signals = 2 * self.effects + len(self.numbers)
        first = schema.embedded + len(lists) + (0 if context else schema.id_width(True))
        self.register_buffer("fallbacks", torch.arange(first, first + self.embedded), persistent=False)

    def embed(self, inputs: Inputs, table: Table) -> list[Tensor]:
        """[row, feature, embedding], or nothing if the side has no ids."""
        parts = []
        if self.embedded:
            ids = inputs[f"{self.name}_ids"]
            ids = ids if self.embedded == self.ids else ids[:, : self.embedded]
            parts.append(table(self._or_fallback(ids, self.fallbacks)))
        for index, fallback in self.lists.items():
            tokens = self._or_fallback(inputs[list_names(index)[0]], fallback)
            parts.append(mean_of_list(inputs, index, table(tokens))[:, None])
        return [side_by_side(parts)] if parts else []

    def _or_fallback(self, ids: Tensor, fallback: Tensor | int) -> Tensor:
        """Rare ids lie above the fallback. In training a few others take it too, so that it is always trained."""
        if self.training:
            ids = ids.masked_fill(torch.rand(ids.shape, device=ids.device) < _FALLBACK_SHARE, 2**31)
        return ids.minimum(fallback) if isinstance(fallback, Tensor) else ids.clamp(max=fallback)

    def read(self, inputs: Inputs, effects: Tensor) -> list[Tensor]:
        """Training rows bring the effects as they stood at the time; all others get the latest."""
        parts = []
        if self.effects:
            known = inputs.get(f"{self.name}_effects")
            latest = nn.functional.embedding(inputs[f"{self.name}_ids"], effects) if known is None else known
            parts.append(latest.flatten(1))
        return [*parts, inputs[f"{self.name}_numbers"]] if self.numbers else parts


class Content(nn.Module):
    """What the numbers alone say about an ad, before any of its clicks. It leaves running counters out."""

    keep: Tensor

    def __init__(self, sides: list[Side], counters: set[str]) -> None:
        super().__init__()
        self._names = [f"{side.name}_numbers" for side in sides if side.numbers]
        self._widths = [len(side.numbers) for side in sides if side.numbers]
        self.register_buffer(
            "keep", torch.tensor([float(n not in counters) for side in sides for n in side.numbers])
        )
        self.first = SplitLinear(self._widths, _CONTENT_LAYERS[0])
        self.rest = nn.Sequential(
            nn.ReLU(), *hidden_layers(_CONTENT_LAYERS), output_layer(_CONTENT_LAYERS[-1])
        )

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [
            inputs[name] * keep for name, keep in zip(self._names, self.keep.split(self._widths), strict=True)
        ]
        logit: Tensor = self.rest(self.first(parts))
        return logit


class Base(nn.Module):
    effects: Tensor

    def __init__(self, encoding: Encoding, embedding: int, hidden: list[int], with_effects: bool) -> None:
        super().__init__()
        schema = encoding.schema
        sides = [Side(name, schema, with_effects) for name in SIDES]
        self.sides = [side for side in sides if side.embedded or side.lists or side.signals]
        self._registered = nn.ModuleList(self.sides)
        self.embeddings = Table(
            schema.embedded + len(schema.fields), embedding, _EMBEDDING_RATE, _EMBEDDING_SPREAD
        )
        self.register_buffer("effects", torch.zeros(len(encoding.fields) * with_effects, 2), persistent=False)
        self.wide = SplitLinear([side.signals for side in self.sides if side.signals], 1, zero=True)
        self.wide.add(
            torch.tensor([x for s in self.sides for x in [1.0, 0.0] * s.effects + [0.0] * len(s.numbers)])
        )
        self.content: Content | None = None
        self.pairwise = Pairwise(embedding, linear=not with_effects)
        widths = [embedding * (side.embedded + len(side.lists)) + side.signals for side in self.sides]
        self._sees_wide = bool(self.sides[-1].signals) and with_effects
        widths[-1] += self._sees_wide
        self.first, self.rest = SplitLinear(widths, hidden[0]), hidden_layers(hidden)
        self.half_precision = False

    def is_number(self) -> Tensor:
        """Which of the signals are numbers, and not effects."""
        return torch.tensor(
            [x for s in self.sides for x in [False] * 2 * s.effects + [True] * len(s.numbers)],
            dtype=torch.bool,
        )

    def on_numbers(self, slopes: Floats) -> Tensor:
        """Weights for all signals: these on the numbers, and 0 on the effects."""
        is_number = self.is_number()
        return torch.zeros(len(is_number)).masked_scatter(
            is_number, torch.tensor(slopes, dtype=torch.float32)
        )

    def forward(self, inputs: Inputs, steer: Tensor | None = None) -> Representation:
        read = [side.read(inputs, self.effects) for side in self.sides]
        signals = [side_by_side(parts) for parts in read if parts]
        wide = self.wide(signals)
        if self.content:
            wide = wide + self.content(inputs)
        embedded = [side.embed(inputs, self.embeddings) for side in self.sides]
        parts = [[e.flatten(1) for e in vectors] + own for vectors, own in zip(embedded, read, strict=True)]
        if self._sees_wide:
            parts[-1].append((wide - self.wide.bias).detach())
        with torch.autocast(wide.device.type, torch.bfloat16, enabled=self.half_precision and self.training):
            deep = self.rest(self.first([side_by_side(side) for side in parts], steer).relu_())
        if vectors := [e for side in embedded for e in side]:
            wide = wide + self.pairwise(vectors)
        return Representation(deep, wide, signals)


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
    def __init__(
        self, encoding: Encoding, shape: config.Network, bypass: Bypass, with_effects: bool = False
    ) -> None:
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
        with torch.autocast(
            found.deep.device.type, torch.bfloat16, enabled=found.deep.dtype == torch.bfloat16
        ):
            last = self.prediction(found.deep)
        logit: Tensor = self.output(last.float()) + found.wide_logit
        if self.calibration and calibrated and not self.training:
            logit = self.calibration(logit, found.signals)
        return logit.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)

    def forward(self, inputs: Inputs, calibrated: bool = True) -> Tensor:
        """The probability of a click at each row's `position_ctr`."""
        chance: Tensor = self.bypass(self.logit(self.represent(inputs), calibrated).squeeze(1), inputs)
        return chance
