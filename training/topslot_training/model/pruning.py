"""Takes hidden units out of a finished network where no input at all can make them matter.

The priors drive units that the log does not need to zero. Bounds on the inputs, carried forward,
say how much each unit can vary; bounds on the weights, carried back, say how much of that can
reach a logit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from topslot_training.model.layers import LOGIT_LIMIT
from topslot_training.model.outcome import Servable

_LOGIT_TOLERANCE = 2e-5
_NUMBER_LIMIT = 8.0
_LANES = 16  # a CPU computes this many units for the price of one


class _Reader(NamedTuple):
    """A layer that takes hidden units in, and how much each of its own outputs can move a logit."""

    weight: Tensor
    bias: Tensor
    reach: Tensor


@torch.no_grad()
def prune(model: Servable) -> list[int]:
    """Prune a fused model in place, and return the widths that remain."""
    model.zero_grad()
    click, base = model.click, model.click.base
    later = [m for m in (*base.rest, *click.prediction) if isinstance(m, nn.Linear)]
    first = [*base.first.weights, *([base.from_wide] if base.content else [])]
    if click.bypass.steers:
        return [len(base.first.bias), *(layer.out_features for layer in later)]
    spans = _spans(model, first, later)
    writers = [[*first, base.first.bias], *([layer.weight, layer.bias] for layer in later)]
    gain = float(click.calibration.scale.abs()) if click.calibration else 1.0
    readers = [_Reader(click.output.weight, click.output.bias, torch.tensor([gain]))]
    widths: list[int] = []
    for depth in reversed(range(len(writers))):
        if model.tower and depth == len(base.rest) // 2:
            tower = model.tower
            readers.append(_Reader(tower.first.weights[-1], tower.first.bias, tower.output.weight.abs()[0]))
        low, high = spans[depth]
        reach = torch.stack([reader.reach @ reader.weight.abs() for reader in readers]).sum(0)
        harm, order = ((high - low) / 2 * reach).sort()
        needed = len(harm) - int((harm.cumsum(0) <= _LOGIT_TOLERANCE / len(writers)).sum())
        kept = order[-max(1, -(-needed // _LANES)) * _LANES :].sort().values
        for reader in readers:
            reader.bias.add_(reader.weight @ ((low + high) / 2).index_fill(0, kept, 0))
            reader.weight.data = reader.weight[:, kept].contiguous()
        for tensor in writers[depth]:
            tensor.data = tensor[kept].contiguous()
        readers = [_Reader(writers[depth][0], writers[depth][-1], reach[kept])]
        widths.insert(0, len(kept))
    return widths


def _spans(model: Servable, first: list[Tensor], later: list[nn.Linear]) -> list[tuple[Tensor, Tensor]]:
    """The least and the most that each unit of each layer can be."""
    base = model.click.base
    records = base.tables.records
    assert records is not None
    largest = torch.maximum(records.amax(0), -records.amin(0)) if len(records) else records.sum(0)
    limits = [
        torch.cat([largest.repeat(len(side.fallbacks)), torch.full((len(side.numbers),), _NUMBER_LIMIT)])
        for side in base.sides
    ]
    centre = base.first.bias
    radius = sum(
        weight.abs() @ limit for weight, limit in zip(first, [*limits, torch.tensor([2 * LOGIT_LIMIT])], strict=False)
    )
    spans = [((centre - radius).relu(), (centre + radius).relu())]
    for layer in later:
        low, high = spans[-1]
        centre, radius = layer((low + high) / 2), layer.weight.abs() @ (high - low) / 2
        spans.append(((centre - radius).relu(), (centre + radius).relu()))
    return spans
