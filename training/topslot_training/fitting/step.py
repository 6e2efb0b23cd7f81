"""A step: a loss, the module that it may change, and how that module is updated."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from topslot_training.fitting.batches import Batch
from topslot_training.networks.layers import Table
from topslot_training.team import Team

_LAYER_PRECISION = 7.0
_WARM_UP_STEPS = 30
_AVERAGING = 3
_ADAGRAD_START = 0.01


class Step:
    """Layers move by Adam, and their running average is what is kept. Tables move by row-wise Adagrad.

    Both have normal priors, so a small log gets a simple model and a large one is left to speak.
    """

    def __init__(self, loss: Callable[[Batch], Tensor], module: nn.Module, rate: float = 6e-3) -> None:
        self.loss, self.module, self._rate = loss, module, rate
        self._tables = [m for m in module.modules() if isinstance(m, Table) and m.weight.requires_grad]
        sparse = {id(table.weight) for table in self._tables}
        dense = {name: p for name, p in module.named_parameters() if p.requires_grad and id(p) not in sparse}
        layers = {name for name, p in dense.items() if p.ndim > 1 and not {"wide", "bypass"} & set(name.split("."))}
        groups = [[p for name, p in dense.items() if (name in layers) == shrunk] for shrunk in (True, False)]
        self._dense: list[Tensor] = [*groups[0], *groups[1]]
        self._adam = torch.optim.Adam([{"params": group} for group in groups], rate, fused=True)
        self._squares = [torch.full_like(table.decay, _ADAGRAD_START) for table in self._tables]
        self._average = [parameter.detach().clone() for parameter in self._dense]
        self._taken = torch.zeros((), dtype=torch.int64)

    def take(self, batch: Batch, total_weight: float, team: Team) -> None:
        """`total_weight` is the number of impressions in the whole log, which sets the priors' share."""
        loss = self.loss(batch)
        lookups = [
            (table, squares, *lookup)
            for table, squares in zip(self._tables, self._squares, strict=True)
            for lookup in table.lookups
        ]
        gradients = torch.autograd.grad(loss, self._dense + [found for *_, found in lookups], allow_unused=True)
        dense = [torch.zeros_like(p) if g is None else g for p, g in zip(self._dense, gradients, strict=False)]
        with torch.no_grad():
            for parameter, gradient in zip(self._dense, _mean_over(team, dense), strict=True):
                parameter.grad = gradient
            self._adam.param_groups[0]["weight_decay"] = _LAYER_PRECISION / total_weight
            for group in self._adam.param_groups:
                group["lr"] = self._rate * min(1, (int(self._taken) + 1) / _WARM_UP_STEPS)
            self._adam.step()
            self._taken += 1
            torch._foreach_lerp_(self._average, self._dense, (_AVERAGING + 1) / (int(self._taken) + _AVERAGING))
            for (table, squares, rows, found), gradient in zip(lookups, gradients[len(dense) :], strict=True):
                if gradient is not None:
                    rows = rows.flatten()
                    prior = found.flatten(0, -2) * table.decay.index_select(0, rows)[:, None]
                    _update_rows(
                        table,
                        squares,
                        *_from_all(team, rows, prior.add_(gradient.flatten(0, -2), alpha=len(batch))),
                    )
        for table in self._tables:
            table.lookups.clear()

    @torch.no_grad()
    def settle(self) -> None:
        """Move the layers to their average, without the tiny weights that slow some CPUs down."""
        for parameter, average in zip(self._dense, self._average, strict=True):
            parameter.copy_(average.masked_fill_(average.abs() < 1e-12, 0))

    def state(self) -> list[Tensor]:
        """Every tensor that training changes, not copied: writing into them restores a state."""
        for parameter in self._dense:
            if not self._adam.state[parameter]:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self._adam.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        adam = [tensor for parameter in self._dense for _, tensor in sorted(self._adam.state[parameter].items())]
        tensors = [
            *self._dense,
            *(t.weight for t in self._tables),
            *adam,
            *self._squares,
            *self._average,
            self._taken,
        ]
        return [tensor.detach() for tensor in tensors]


def _update_rows(table: Table, squares: Tensor, rows: Tensor, gradients: Tensor) -> None:
    """`gradients` has one line for each look-up, on the scale of a sum of losses."""
    squares.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_(), alpha=1 / gradients.shape[1])
    gradients *= squares.index_select(0, rows).rsqrt_().mul_(-table.rate)[:, None]
    table.weight.index_add_(0, rows, gradients)


def _mean_over(team: Team, gradients: list[Tensor]) -> list[Tensor]:
    if team.size == 1:
        return [gradient.contiguous() for gradient in gradients]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    torch.distributed.all_reduce(flat)
    parts = flat.div_(team.size).split([gradient.numel() for gradient in gradients])
    return [part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)]


def _from_all(team: Team, rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
    """Every rank's look-ups and their gradients, so that every rank makes the same update."""
    if team.size == 1:
        return rows, gradients
    counts = team.sum(np.eye(team.size, dtype=np.int64)[team.rank] * len(rows)).tolist()
    mine = torch.cat([rows.int()[:, None].view(torch.bfloat16), gradients.bfloat16()], 1)
    mine = nn.functional.pad(mine, (0, mine.shape[1] % 2, 0, max(counts) - len(rows)))
    everyone = [torch.empty_like(mine) for _ in counts]
    torch.distributed.all_gather(everyone, mine)
    lines = torch.cat([part[:count] for part, count in zip(everyone, counts, strict=True)])
    return lines.view(torch.int32)[:, 0].long(), lines[:, 2 : 2 + gradients.shape[1]].float()
