"""The tower that predicts what follows a click, on top of what the click network has learned."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot_training.data.encoding import Encoding
from topslot_training.model.click import ClickNetwork, Representation
from topslot_training.model.layers import LOGIT_LIMIT, Inputs, SplitLinear, Table, output_layer

_EFFECT_RATE = 0.05
_HIDDEN = 16
_TYPICAL_LOGIT = -2.0


class Shared(NamedTuple):
    """What the tower is given. The click network is not changed through any of it."""

    ids: list[Tensor]
    signals: list[Tensor]
    """The click network's signals, then its logit."""
    deep: Tensor


def share(click: ClickNetwork, inputs: Inputs, found: Representation, logit: Tensor) -> Shared:
    ids = [inputs[name] for name in ("context_ids", "candidate_ids") if name in inputs]
    return Shared(ids, [*click.base.signals(found), logit - _TYPICAL_LOGIT], found.deep)


class OutcomeTower(nn.Module):
    certainty: Tensor
    variances: Tensor
    """Of each field's effects. Only training reads these two."""

    def __init__(self, click: ClickNetwork, encoding: Encoding) -> None:
        super().__init__()
        table_rows, fields = len(encoding.fields), len(encoding.schema.fields)
        widths = [weight.shape[1] for weight in click.base.wide.weights] + [1]
        self.effects = Table(table_rows, 1, _EFFECT_RATE)
        self.register_buffer("certainty", torch.zeros(table_rows))
        self.register_buffer("variances", torch.ones(fields))
        self.wide = SplitLinear(widths, 1, zero=True)
        self.first = SplitLinear([*widths, click.z_a_width - 1], _HIDDEN)
        self.output = output_layer(_HIDDEN)

    def forward(self, shared: Shared) -> Tensor:
        """The logit of a conversion after a click, or of the grade scaled to between 0 and 1."""
        logit: Tensor = self.wide(shared.signals) + self.output(self.first([*shared.signals, shared.deep]).relu())
        for ids in shared.ids:
            logit = logit + self.effects(ids).sum(1)
        return logit.squeeze(1).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)


class Servable(nn.Module):
    """The exported graph. It has no Bias net."""

    def __init__(
        self, click: ClickNetwork, tower: OutcomeTower | None = None, grades: tuple[float, float] | None = None
    ) -> None:
        super().__init__()
        self.click, self.tower, self.grades = click, tower, grades

    def forward(self, inputs: Inputs) -> dict[str, Tensor]:
        found = self.click.represent(inputs)
        logit = self.click.logit(found)
        outputs = {"pctr": self.click.bypass(logit.squeeze(1), inputs)}
        if self.tower:
            rate = torch.sigmoid(self.tower(share(self.click, inputs, found, logit)))
            if self.grades:
                outputs["expected_grade"] = self.grades[0] + (self.grades[1] - self.grades[0]) * rate
            else:
                outputs["pcvr"] = rate
        return outputs
