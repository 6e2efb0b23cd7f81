"""Building blocks for networks whose inputs come in a context side and a candidate side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

type Inputs = dict[str, Tensor]
"""The encoder's arrays, by the names that the graph gives them."""

LOGIT_LIMIT = 15.0
_PRECISION = 7.0  # of the prior of a small net's weights. Higher keeps it simpler on a small log, and slows it on any.
DEEP_PRECISION = 0.5  # of the click network's, which must find weak signals beside a wide model's strong ones
_ADAGRAD_START = 0.01  # bounds an id's first steps


class ParameterGroup(NamedTuple):
    """Parameters that share a zero-mean normal prior, which training applies as weight decay."""

    parameters: list[Tensor]
    precision: float


@runtime_checkable
class HasPriors(Protocol):
    """A module with parameters that are to be shrunk. No others are."""

    def parameter_groups(self) -> list[ParameterGroup]: ...


def weight_matrices(*modules: nn.Module, precision: float = _PRECISION) -> ParameterGroup:
    """The usual prior for layers: on their weights, and not on their biases."""
    return ParameterGroup([p for module in modules for p in module.parameters() if p.ndim > 1], precision)


class Table(nn.Module):
    """Rows that are updated only when they are looked up, by row-wise Adagrad."""

    decay: Tensor
    """[row]: its prior's precision over how often it occurs, so that all its occurrences add up to one normal prior."""
    squares: Tensor
    """[row]: the sum of its squared gradients so far, which slows its further steps."""

    def __init__(self, weight: Tensor, rate: float = 0.0, fields: int = 1) -> None:
        """With a learning `rate` of 0, training leaves the table alone. Each example looks up this many `fields`."""
        super().__init__()
        self.weight, self.rate, self.fields = nn.Parameter(weight, requires_grad=rate > 0), rate, fields
        rows = len(weight) if rate else 0
        self.register_buffer("decay", torch.zeros(rows), persistent=False)
        self.register_buffer("squares", torch.full((rows,), _ADAGRAD_START))

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and self.weight.requires_grad and torch.is_grad_enabled() and (tape := _tape.get())):
            return nn.functional.embedding(rows, self.weight)
        found = nn.functional.embedding(rows, self.weight.detach()).requires_grad_()
        tape.lookups.append(Lookup(self, rows, found))
        return found


class Lookup(NamedTuple):
    """The `rows` that a table was asked for, and the copies of them that gradients flow to."""

    table: Table
    rows: Tensor
    found: Tensor


class _Tape(NamedTuple):
    random: torch.Generator
    lookups: list[Lookup]


_tape: ContextVar[_Tape | None] = ContextVar("tape", default=None)


@contextmanager
def training_pass(random: torch.Generator) -> Iterator[list[Lookup]]:
    """Collects this thread's look-ups, and gives it random numbers of its own, so that threads can share a module."""
    token = _tape.set(tape := _Tape(random, []))
    try:
        yield tape.lookups
    finally:
        _tape.reset(token)


def dropout_mask(like: Tensor, share: float) -> Tensor:
    """True in a random share of places. Unlike torch's own dropout, it is the same however threads take turns."""
    tape = _tape.get()
    return torch.rand(like.shape, device=like.device, generator=tape.random if tape else None) < share


class Scope(IntEnum):
    """How many rows a tensor may have in serving."""

    CONSTANT = 0
    """One."""
    CONTEXT = 1
    """One, or one for each candidate if any of them overrides the context."""
    CANDIDATE = 2


class Part(NamedTuple):
    """Some columns of a layer's input."""

    width: int
    scope: Scope


class SplitLinear(nn.Module):
    """A linear layer over parts side by side. A part with one row stands for all rows, and is computed once."""

    def __init__(self, parts: Sequence[Part], out: int, zero: bool = False) -> None:
        super().__init__()
        limit = 0 if zero else max(sum(part.width for part in parts), 1) ** -0.5
        self.weights = nn.ParameterList(torch.empty(out, part.width).uniform_(-limit, limit) for part in parts)
        self.bias = nn.Parameter(torch.empty(out).uniform_(-limit, limit))
        self._by_scope = [[index for index, part in enumerate(parts) if part.scope == scope] for scope in Scope]

    def forward(self, parts: Sequence[Tensor | None]) -> Tensor:
        """Each part is [row, its width]. One that is None counts as zeros."""
        total: Tensor = self.bias[None]
        weights: list[Tensor] = list(self.weights)
        for indexes in [range(len(parts))] if self.training else self._by_scope:  # in training no row is shared
            if given := [(part, weights[index]) for index in indexes if (part := parts[index]) is not None]:
                inputs, matrix = (side_by_side(tensors) for tensors in zip(*given, strict=True))
                total = torch.addmm(total, inputs, matrix.T)
        return total

    @torch.no_grad()
    def add(self, weights: Tensor, bias: float = 0.0) -> None:
        """Add to the weights, given as one row across all parts."""
        for weight, change in zip(self.weights, weights.split([w.shape[1] for w in self.weights], -1), strict=True):
            weight += change.to(weight)
        self.bias.add_(bias)


def side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), 1)


def hidden_layers(sizes: Sequence[int]) -> nn.Sequential:
    """ReLU layers from sizes[0] inputs through each later size."""
    return nn.Sequential(*(m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.ReLU(inplace=True))))


def output_layer(width: int) -> nn.Linear:
    """It starts at zero, so that whatever it is added to is the first guess."""
    layer = nn.Linear(width, 1)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
