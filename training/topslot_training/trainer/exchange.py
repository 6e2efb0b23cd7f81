"""A step's gradients, pooled over the ranks so that every rank makes the same update."""

from typing import NamedTuple

import torch
from torch import Tensor

_WORD = 8
_HEADROOM = 1.05


class Lookups(NamedTuple):
    """What one table was asked for. A row may occur more than once."""

    rows: Tensor
    gradients: Tensor
    squares: Tensor
    """Each gradient's mean square."""


Changes = list[tuple[int, Lookups]]
"""With each table's index."""


class Exchange:
    """One collective call a step. On CPUs a call costs more than its bytes do."""

    def __init__(self, ranks: int) -> None:
        self._ranks, self._room = ranks, 0

    def agree(self, dense: list[Tensor], changes: Changes) -> tuple[list[Tensor], Changes]:
        """The ranks' mean gradient for the layers, and all their look-ups."""
        tables = sorted({index for index, _ in changes})
        mine = [torch.cat([gradient.flatten() for gradient in dense]).bfloat16()]
        for table in tables:
            mine += _condensed([lookups for index, lookups in changes if index == table])
        layers, *parts = self._gather(mine)
        means = layers.view(self._ranks, -1).float().mean(0).split([gradient.numel() for gradient in dense])
        return [mean.view(gradient.shape) for mean, gradient in zip(means, dense, strict=True)], [
            (table, Lookups(rows.long(), gradients.float(), squares))
            for table, rows, gradients, squares in zip(tables, parts[::3], parts[1::3], parts[2::3], strict=True)
        ]

    def _gather(self, tensors: list[Tensor]) -> list[Tensor]:
        """Each tensor joined with the other ranks', whose first dimensions may differ.

        Messages must be equally long. They keep the longest length yet, and are sent again when one outgrows it.
        """
        pieces = [tensor.flatten().view(torch.uint8) for tensor in tensors]
        header = torch.tensor([len(piece) for piece in pieces], device=pieces[0].device).view(torch.uint8)
        message = torch.cat([header, *pieces])
        while True:
            self._room = max(self._room, len(header))
            received = message.new_empty(self._ranks, self._room)
            padded = torch.nn.functional.pad(message, (0, self._room - len(message)))
            torch.distributed.all_gather_single(received.flatten(), padded)
            sizes = received[:, : len(header)].view(torch.int64).tolist()
            if (longest := len(header) + max(map(sum, sizes))) <= self._room:
                break
            self._room = int(_HEADROOM * longest / _WORD + 1) * _WORD
        by_rank = [line[len(header) :][: sum(own)].split(own) for line, own in zip(received, sizes, strict=True)]
        return [
            torch.cat(parts).view(tensor.dtype).view(-1, *tensor.shape[1:])
            for tensor, *parts in zip(tensors, *by_rank, strict=True)
        ]


def _condensed(found: list[Lookups]) -> list[Tensor]:
    """Each row once, with its sums, in the types that travel."""
    rows, gradients, squares = map(torch.cat, zip(*found, strict=True))
    rows, order = rows.int().sort()
    rows, counts = rows.unique_consecutive(return_counts=True)
    gradients, squares = (
        torch.nn.functional.embedding_bag(order, values, counts.cumsum(0) - counts, mode="sum")
        for values in (gradients, squares[:, None])
    )
    return [rows, gradients.bfloat16(), squares.flatten()]
