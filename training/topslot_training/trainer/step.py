"""A step: a loss, the module that it may change, and how that module is updated."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from topslot_training.model.layers import HasPriors, ParameterGroup, Table
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.exchange import Exchange, Lookups

_WARM_UP_STEPS = 30  # Adam's first steps are large whatever the gradient, and would undo a good start
_AVERAGING = 3  # step t has the weight t^3 in the average: higher follows the last steps, and keeps more of their noise


class Step:
    """Layers move by Adam, and their running average is what is kept. Tables move by row-wise Adagrad.

    Both have normal priors, so a small log gets a simple model and a large one is left to speak.
    """

    def __init__(self, loss: Callable[[Batch], Tensor], module: nn.Module, rate: float = 6e-3) -> None:
        self.loss, self.module, self._rate = loss, module, rate
        self._tables = [m for m in module.modules() if isinstance(m, Table) and m.weight.requires_grad]
        self._groups = _dense_groups(module, self._tables)
        self._dense = [parameter for group in self._groups for parameter in group.parameters]
        self._adam = torch.optim.Adam([{"params": group.parameters} for group in self._groups], rate, fused=True)
        self._average = [parameter.detach().clone() for parameter in self._dense]
        self._taken = torch.zeros((), dtype=torch.int64)

    def take(self, batch: Batch, total_weight: float, exchange: Exchange | None) -> None:
        """`total_weight` is the number of impressions in the whole log, which sets the priors' share."""
        loss = self.loss(batch)
        lookups = [(index, *lookup) for index, table in enumerate(self._tables) for lookup in table.lookups]
        gradients = torch.autograd.grad(loss, self._dense + [found for *_, found in lookups], allow_unused=True)
        used = [(p, gradient) for p, gradient in zip(self._dense, gradients, strict=False) if gradient is not None]
        dense = [gradient for _, gradient in used]
        with torch.no_grad():
            changes = [
                (index, _with_prior(self._tables[index], rows.flatten(), found, gradient, len(batch)))
                for (index, rows, found), gradient in zip(lookups, gradients[len(self._dense) :], strict=True)
                if gradient is not None
            ]
            if exchange:
                dense, changes = exchange.agree(dense, changes)
            for (parameter, _), gradient in zip(used, dense, strict=True):
                parameter.grad = gradient.contiguous()
            self._update_layers(total_weight)
            for index, change in changes:
                _update_rows(self._tables[index], change)
        for table in self._tables:
            table.lookups.clear()

    def _update_layers(self, total_weight: float) -> None:
        taken = int(self._taken.add_(1))
        for settings, group in zip(self._adam.param_groups, self._groups, strict=True):
            settings["lr"] = self._rate * min(1, taken / _WARM_UP_STEPS)
            settings["weight_decay"] = group.precision / total_weight
        self._adam.step()
        self._adam.zero_grad()
        get_ema_multi_avg_fn((taken - 1) / (taken + _AVERAGING))(self._average, self._dense, taken)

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
        tables = [tensor for table in self._tables for tensor in (table.weight, table.squares)]
        return [tensor.detach() for tensor in (*self._dense, *tables, *adam, *self._average, self._taken)]


def _dense_groups(module: nn.Module, tables: list[Table]) -> list[ParameterGroup]:
    """The groups that the modules declare, then all other parameters, which have no prior."""
    groups = [group for m in module.modules() if isinstance(m, HasPriors) for group in m.parameter_groups()]
    taken = {id(p) for group in groups for p in group.parameters} | {id(table.weight) for table in tables}
    groups.append(ParameterGroup([p for p in module.parameters() if id(p) not in taken], 0.0))
    trained = [ParameterGroup([p for p in group.parameters if p.requires_grad], group.precision) for group in groups]
    return [group for group in trained if group.parameters]


def _with_prior(table: Table, rows: Tensor, found: Tensor, gradient: Tensor, batch_size: int) -> Lookups:
    """One gradient for each look-up, on the scale of a sum of losses."""
    gradients = (found.flatten(0, -2) * table.decay.take(rows)[:, None]).add_(gradient.flatten(0, -2), alpha=batch_size)
    return Lookups(rows, gradients, torch.linalg.vector_norm(gradients, dim=1).square_().div_(gradients.shape[1]))


def _update_rows(table: Table, lookups: Lookups) -> None:
    table.squares.scatter_add_(0, lookups.rows, lookups.squares)
    rates = table.squares.take(lookups.rows).rsqrt_().mul_(-table.rate)
    table.weight.index_add_(0, lookups.rows, lookups.gradients.mul_(rates[:, None]))
