"""Local SGD (Stich 2019): each rank trains on its share of a part, and then all take the mean of what they reached.

Exchanging gradients at every step would cost a CPU as much as the step does. Since the ranks exchange results, they end
alike even where a device's sums are not deterministic.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.distributed import all_reduce

from topslot_training.model.layers import Table
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.trainer.step import Step

_TINY = 1e-20  # gives a rank a say on each row that it changed, and is too small to outweigh any real gradient


@contextmanager
def merged(steps: Sequence[Step], group: ProcessGroup) -> Iterator[None]:
    """The ranks enter with equal modules, and leave with equal ones again."""
    if group.size == 1:
        yield
        return
    tables = {table: (table.weight.detach().clone(), table.squares.clone()) for step in steps for table in step.tables}
    yield
    with torch.no_grad():
        _merge_layers([tensor for step in steps for tensor in step.layer_state()], group.size)
        for table, (weight, squares) in tables.items():
            changed = (table.weight != weight).any(1)  # a gradient may be too small to show in the squares
            _merge_rows(table, table.squares - squares + _TINY * changed)


def _merge_layers(tensors: list[Tensor], ranks: int) -> None:
    means = torch.cat([tensor.flatten() for tensor in tensors]) / ranks
    all_reduce(means)
    for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view_as(tensor))


def _merge_rows(table: Table, learned: Tensor) -> None:
    """A rank counts for a row by the squared gradients that it has `learned` [row] from, if any."""
    total = learned.clone()
    all_reduce(total)
    rows = total.nonzero().squeeze(1)
    means = torch.column_stack([table.weight[rows], table.squares[rows]]) * (learned / total)[rows, None]
    all_reduce(means)
    table.weight[rows], table.squares[rows] = means[:, :-1], means[:, -1]
