"""The towers that predict what follows a click, on top of what the click network has learned."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot.types import Floats
from topslot_training.model.click import ClickNetwork
from topslot_training.model.layers import (
    LOGIT_LIMIT,
    Inputs,
    ParameterGroup,
    Part,
    SplitLinear,
    output_layer,
    weight_matrices,
)
from topslot_training.model.sides import parts_of
from topslot_training.model.wide import Content, Effects
from topslot_training.stats.effects.content import ContentBasis, ContentWeights

_EFFECT_RATE = 0.05
_HIDDEN = 16  # outcomes are few, and more units only overfit them


class TowerInputs(NamedTuple):
    """What a tower is given. The click network is not changed through any of it."""

    inputs: Inputs
    numbers: list[Tensor]
    """[row, width] each: the graph's numbers, each side's click effects, and the click logit less its level."""
    logit: Tensor
    """[row, 1]: the click logit, before any calibration."""


def tower_parts(click: ClickNetwork) -> list[Part]:
    effects = parts_of(click.sides, lambda side: len(side.fields) * click.with_wide)
    return [*click.number_parts, *effects, Part(1, max(side.scope for side in click.sides))]


def tower_inputs(click: ClickNetwork, inputs: Inputs) -> tuple[TowerInputs, Tensor]:
    """With them comes the calibrated click logit, as [row, 1]."""
    found = click.represent(inputs)
    logit = click.logit(found)
    numbers = [*found.numbers, *(effects[:, ::2] for effects in found.effects), logit - click.level]
    return TowerInputs(inputs, numbers, logit), click.calibrated(logit, found)


class WideTower(nn.Module):
    """A wide model of an outcome: its own effect for each id, and its own content."""

    def __init__(self, click: ClickNetwork, effects: Floats, basis: ContentBasis, content: ContentWeights) -> None:
        """`effects` is [vocabulary row]."""
        super().__init__()
        self.effects = Effects(click.sides, effects[:, None], _EFFECT_RATE)
        self.content = Content(basis, content, tower_parts(click))

    def forward(self, given: TowerInputs) -> Tensor:
        """[row]"""
        logit: Tensor = self.content(given.numbers)
        for effects in self.effects(given.inputs):
            logit = logit + effects.sum(1, keepdim=True)
        return logit.squeeze(1)


class OutcomeTower(nn.Module):
    """The logit of a conversion after a click, or of the grade scaled to between 0 and 1.

    It starts as the exact wide model. A conversion method may move that model's effects, and train the correction.
    The correction is not given the click network's signals. They tell which of their own rows were clicked, and a
    method that learns from unclicked rows too would take that for a sign of converting.
    """

    def __init__(self, click: ClickNetwork, wide: WideTower) -> None:
        super().__init__()
        self._parts = len(click.number_parts)
        self.wide, self.linear = wide, SplitLinear(click.number_parts, 1, zero=True)
        self.hidden, self.output = SplitLinear(click.number_parts, _HIDDEN), output_layer(_HIDDEN)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [weight_matrices(self.hidden, self.output)]

    def forward(self, given: TowerInputs) -> Tensor:
        numbers = given.numbers[: self._parts]
        correction = self.linear(numbers) + self.output(self.hidden(numbers).relu())
        logit: Tensor = self.wide(given) + correction.squeeze(1)
        return logit.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)


class Outcomes(NamedTuple):
    """What a model predicts besides clicks."""

    tower: nn.Module | None = None
    """From `TowerInputs` to a logit."""
    grades: tuple[float, float] | None = None
    """The lowest and the highest grade, if the tower predicts grades."""
    value: WideTower | None = None
    """Gives the log of a conversion's expected value."""
    value_range: tuple[float, float] = (0.0, 0.0)
    """Bounds on that log."""


class Servable(nn.Module):
    """The exported graph. It has no Bias net."""

    def __init__(self, click: ClickNetwork, outcomes: Outcomes | None = None) -> None:
        super().__init__()
        self.click = click
        self.tower, self._grades, self.value, self._value_range = outcomes or Outcomes()

    def forward(self, inputs: Inputs) -> dict[str, Tensor]:
        given, logit = tower_inputs(self.click, inputs)
        outputs = {"pctr": self.click.bypass(logit.squeeze(1), inputs)}
        if self.tower:
            rate = self.tower(given).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).sigmoid()
            if self._grades:
                outputs["expected_grade"] = self._grades[0] + (self._grades[1] - self._grades[0]) * rate
            else:
                outputs["pcvr"] = rate
        if self.value:
            outputs["expected_value"] = torch.exp(self.value(given).clamp(*self._value_range))
        return outputs
