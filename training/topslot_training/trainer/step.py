"""A step: a loss, the module that it may change, and how that module is updated."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from topslot_training.model.layers import HasPriors, Lookup, ParameterGroup, Table, training_pass
from topslot_training.runtime.threads import on_cores
from topslot_training.stats.adam import Adam
from topslot_training.trainer.batches import Batch

_WARM_UP_STEPS = 30  # Adam's first steps are large whatever the gradient, and would undo a good start
_AVERAGING = 3  # step t has the weight t^3 in the average: higher follows the last steps, and keeps more of their noise


class _RowGradients(NamedTuple):
    """For one look-up in a table: its `rows`, their `gradient` [look-up, width], and that gradient's mean square."""

    table: Table
    rows: Tensor
    gradient: Tensor
    squares: Tensor

    @classmethod
    def of(cls, lookup: Lookup, of_mean_loss: Tensor, batch_size: int) -> Self:
        """Of the batch's summed loss, with the prior's share."""
        rows, found = lookup.rows.flatten(), lookup.found.detach().flatten(0, -2)
        gradient = (found * lookup.table.decay.take(rows)[:, None]).add_(of_mean_loss.flatten(0, -2), alpha=batch_size)
        squares = torch.linalg.vector_norm(gradient, dim=1).square_().div_(gradient.shape[1])
        return cls(lookup.table, rows, gradient, squares)


class _Gradients(NamedTuple):
    dense: Sequence[Tensor | None]
    rows: list[_RowGradients]


class Step:
    """Layers move by Adam, and their running average is what is kept. Tables move by row-wise Adagrad.

    Both have normal priors, so a small log gets a simple model and a large one is left to speak.
    """

    def __init__(self, loss: Callable[[Batch], Tensor], module: nn.Module, rate: float = 4e-3) -> None:
        self.loss, self.module, self._rate = loss, module, rate
        self.tables = [m for m in module.modules() if isinstance(m, Table) and m.weight.requires_grad]
        self._groups = _dense_groups(module, self.tables)
        self._adams = [Adam(group.parameters) for group in self._groups]
        self._dense = [parameter for own in self._adams for parameter in own.parameters]
        self._average = [parameter.detach().clone() for parameter in self._dense]
        self._taken = torch.zeros((), dtype=torch.int64)

    def take(self, batches: Sequence[Batch], total_weight: float) -> None:
        """One update from each batch. Their gradients are taken together, a core to each, at the present weights.

        `total_weight` is the number of impressions in the whole log, which sets the priors' share.
        """
        seeds = torch.randint(2**62, [len(batches)]).tolist()
        found = on_cores(lambda work: self._gradients(*work), list(zip(batches, seeds, strict=True)), len(batches))
        layers = partial(self._update_layers, [own.dense for own in found], total_weight)
        # A loss looks each field up once, so its look-ups change different rows, and can do so at the same time.
        tables = [partial(_update_rows, lookups) for lookups in zip(*(own.rows for own in found), strict=True)]
        on_cores(call, [layers, *tables], len(batches))

    def _gradients(self, batch: Batch, seed: int) -> _Gradients:
        with training_pass(torch.Generator(batch.label.device).manual_seed(seed)) as lookups:
            loss = self.loss(batch)
        lookups = [lookup for lookup in lookups if lookup.table in self.tables]
        gradients = torch.autograd.grad(loss, self._dense + [lookup.found for lookup in lookups], allow_unused=True)
        of_rows = zip(lookups, gradients[len(self._dense) :], strict=True)
        rows = [_RowGradients.of(lookup, gradient, len(batch)) for lookup, gradient in of_rows if gradient is not None]
        return _Gradients(gradients[: len(self._dense)], rows)

    @torch.no_grad()
    def _update_layers(self, by_batch: list[Sequence[Tensor | None]], total_weight: float) -> None:
        for gradients in map(iter, by_batch):
            taken = int(self._taken.add_(1))
            rate = self._rate * min(1, taken / _WARM_UP_STEPS)
            for own, group in zip(self._adams, self._groups, strict=True):
                own.update([next(gradients) for _ in own.parameters], rate, decay=group.precision / total_weight)
            get_ema_multi_avg_fn((taken - 1) / (taken + _AVERAGING))(self._average, self._dense, taken)

    @torch.no_grad()
    def settle(self) -> None:
        """Move the layers to their average, without the tiny weights that slow some CPUs down."""
        for parameter, average in zip(self._dense, self._average, strict=True):
            parameter.copy_(average.masked_fill_(average.abs() < 1e-12, 0))

    def layer_state(self) -> list[Tensor]:
        """The layers, their averages and Adam's moments, not copied."""
        moments = [tensor for own in self._adams for tensors in own.moments for tensor in tensors]
        return [tensor.detach() for tensor in (*self._dense, *self._average, *moments)]

    def state(self) -> list[Tensor]:
        """Every tensor that training changes, not copied: writing into them restores a state."""
        tables = [tensor.detach() for table in self.tables for tensor in (table.weight, table.squares)]
        return [*self.layer_state(), *tables, *(count for own in self._adams for count in own.steps), self._taken]


def _dense_groups(module: nn.Module, tables: list[Table]) -> list[ParameterGroup]:
    """The groups that the modules declare, then all other parameters, which have no prior."""
    groups = [group for m in module.modules() if isinstance(m, HasPriors) for group in m.parameter_groups()]
    taken = {id(p) for group in groups for p in group.parameters} | {id(table.weight) for table in tables}
    groups.append(ParameterGroup([p for p in module.parameters() if id(p) not in taken], 0.0))
    trained = [ParameterGroup([p for p in group.parameters if p.requires_grad], group.precision) for group in groups]
    return [group for group in trained if group.parameters]


@torch.no_grad()
def _update_rows(by_batch: Sequence[_RowGradients]) -> None:
    """By row-wise Adagrad, but never by more than a Newton step that is shared out among a row's fields.

    Adagrad alone moves an id by the sum over its occurrences, so one that thousands of rows share would overshoot.
    The squared gradients of these batches stand for the curvature, as in Fisher scoring.
    """
    table = by_batch[0].table
    earlier = [table.squares.take(own.rows) for own in by_batch]
    for own in by_batch:
        table.squares.scatter_add_(0, own.rows, own.squares)
    for own, before in zip(by_batch, earlier, strict=True):
        squares = table.squares.take(own.rows)
        curvature = (squares - before).mul_(own.gradient.shape[1] * table.fields)
        divisors = squares.sqrt_().div_(table.rate).clamp_(min=curvature)
        table.weight.index_add_(0, own.rows, own.gradient.div_(divisors.neg_()[:, None]))
