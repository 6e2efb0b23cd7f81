"""Where each field and number lies among the graph's inputs.

Nothing in a network may read a tensor's number of rows, since the export would take it for a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from topslot.features.encoder import list_names
from topslot.features.schema import SIDES, Schema
from topslot_training.model.layers import Inputs, Part, Scope


@dataclass(frozen=True)
class Side:
    """The context or the candidate. Fields are named by their index in `Schema.fields`."""

    name: str
    bags: list[int]
    ids: list[int]
    """The columns of its matrix of ids: the categorical features, then the pairs."""
    categorical: int
    """How many of those are features."""
    numbers: int

    @property
    def fields(self) -> list[int]:
        return self.bags + self.ids

    @property
    def scope(self) -> Scope:
        return Scope.CONTEXT if SIDES[self.name] else Scope.CANDIDATE

    def ids_of(self, inputs: Inputs) -> Tensor:
        return inputs[f"{self.name}_ids"]


def sides_of(schema: Schema) -> list[Side]:
    """Those that have any input."""
    sides = []
    for name, context in SIDES.items():
        own = [(index, field) for index, field in enumerate(schema.fields) if field.context == context]
        bags, ids = ([index for index, field in own if field.bag == bag] for bag in (True, False))
        numbers = sum(number.context == context for number in schema.numbers)
        sides.append(Side(name, bags, ids, len(schema.of_form("id", context)), numbers))
    return [side for side in sides if side.fields or side.numbers]


def parts_of(sides: list[Side], width: Callable[[Side], int]) -> list[Part]:
    """One for each side that has some width."""
    return [Part(width(side), side.scope) for side in sides if width(side)]


def joint_scope(parts: list[Part]) -> Scope:
    """Of something that is computed from all of these."""
    return max((part.scope for part in parts), default=Scope.CONSTANT)


def numbers_of(sides: list[Side], inputs: Inputs) -> list[Tensor]:
    """The matrix of numbers of each side that has one."""
    return [inputs[f"{side.name}_numbers"] for side in sides if side.numbers]


def tokens_of(inputs: Inputs, bag: int) -> Tensor:
    return inputs[list_names(bag)[0]]


def by_row(looked_up: Tensor) -> Tensor:
    """[row, field, width] as [row, field x width]."""
    return looked_up.reshape(-1, looked_up.shape[1] * looked_up.shape[2])


def pool(inputs: Inputs, bag: int, by_token: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's sum over its tokens of `by_token` [token, width], and its number of tokens as [row, 1]."""
    _, owners, sizes = (inputs[name] for name in list_names(bag))
    zeros = sizes[:, None] * by_token.new_zeros(1, by_token.shape[1])
    return zeros.index_add(0, owners, by_token), sizes[:, None]


def mean_of_bag(inputs: Inputs, bag: int, by_token: Tensor) -> Tensor:
    sums, sizes = pool(inputs, bag, by_token)
    return sums / sizes
