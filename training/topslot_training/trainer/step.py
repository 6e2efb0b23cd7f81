"""A step: a loss, the module that it may change, and how that module is updated."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from topslot_training.model.layers import Table
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.exchange import Exchange, Lookups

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

    def take(self, batch: Batch, total_weight: float, exchange: Exchange | None) -> None:
        """`total_weight` is the number of impressions in the whole log, which sets the priors' share."""
        loss = self.loss(batch)
        lookups = [(index, *lookup) for index, table in enumerate(self._tables) for lookup in table.lookups]
        gradients = torch.autograd.grad(loss, self._dense + [found for *_, found in lookups], allow_unused=True)
        dense = [torch.zeros_like(p) if g is None else g for p, g in zip(self._dense, gradients, strict=False)]
        with torch.no_grad():
            changes = [
                (index, _with_prior(self._tables[index], rows.flatten(), found, gradient, len(batch)))
                for (index, rows, found), gradient in zip(lookups, gradients[len(dense) :], strict=True)
                if gradient is not None
            ]
            if exchange:
                dense, changes = exchange.agree(dense, changes)
            for parameter, gradient in zip(self._dense, dense, strict=True):
                parameter.grad = gradient.contiguous()
            self._adam.param_groups[0]["weight_decay"] = _LAYER_PRECISION / total_weight
            for group in self._adam.param_groups:
                group["lr"] = self._rate * min(1, (int(self._taken) + 1) / _WARM_UP_STEPS)
            self._adam.step()
            self._taken += 1
            torch._foreach_lerp_(self._average, self._dense, (_AVERAGING + 1) / (int(self._taken) + _AVERAGING))
            for index, change in changes:
                _update_rows(self._tables[index], self._squares[index], change)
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
        tensors = [*self._dense, *(t.weight for t in self._tables), *adam, *self._squares, *self._average, self._taken]
        return [tensor.detach() for tensor in tensors]


def _with_prior(table: Table, rows: Tensor, found: Tensor, gradient: Tensor, batch_size: int) -> Lookups:
    """One gradient for each look-up, on the scale of a sum of losses."""
    gradients = (found.flatten(0, -2) * table.decay.take(rows)[:, None]).add_(gradient.flatten(0, -2), alpha=batch_size)
    return Lookups(rows, gradients, torch.linalg.vector_norm(gradients, dim=1).square_().div_(gradients.shape[1]))


def _update_rows(table: Table, squares: Tensor, lookups: Lookups) -> None:
    squares.scatter_add_(0, lookups.rows, lookups.squares)
    rates = squares.take(lookups.rows).rsqrt_().mul_(-table.rate)
    table.weight.index_add_(0, lookups.rows, lookups.gradients.mul_(rates[:, None]))
