"""The wide model in the form that is served: a table of effects, and the content. `stats.effects` fits both."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from topslot.types import Floats
from topslot_training.model.layers import LOGIT_LIMIT, Inputs, Part, Table, side_by_side
from topslot_training.model.sides import Side, by_row, pool, tokens_of
from topslot_training.stats.effects.content import ContentBasis, ContentWeights


def _tensor(values: Floats) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32, order="C"))


class _Term(nn.Module):
    """One summand of the content, from one or two of its parts."""

    matrix: Tensor
    vector: Tensor
    weights: Tensor

    def __init__(self, **arrays: Floats) -> None:
        super().__init__()
        for name, values in arrays.items():
            self.register_buffer(name, _tensor(values))


class _Slopes(_Term):
    def forward(self, part: Tensor) -> Tensor:
        return part @ self.weights


class _Splines(_Term):
    def forward(self, part: Tensor) -> Tensor:
        """`matrix` copies each number to its hinges, and `vector` holds their negated knots."""
        return torch.addmm(self.vector, part, self.matrix).relu() @ self.weights


class _Products(_Term):
    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return (left @ self.matrix * right).sum(1, keepdim=True)


class Content(nn.Module):
    """The logit that the numbers give. They come in parts, and each part's terms are computed apart."""

    level: Tensor

    def __init__(self, basis: ContentBasis, weights: ContentWeights, layout: Sequence[Part]) -> None:
        super().__init__()
        widths = [part.width for part in layout]
        self.register_buffer("level", torch.tensor([[weights.level]], dtype=torch.float32))
        terms: list[tuple[tuple[int, ...], _Term]] = []
        parts = [slice(*ends) for ends in pairwise([0, *accumulate(widths)])]
        for index, part in enumerate(parts):
            terms.append(((index,), _Slopes(weights=weights.slopes[part, None])))
            if (own := (basis.bent >= part.start) & (basis.bent < part.stop)).any():
                copies = np.eye(sum(widths))[part][:, basis.bent[own]]
                terms.append(
                    ((index,), _Splines(matrix=copies, vector=-basis.knots[own], weights=weights.bends[own, None]))
                )
            for other, columns in enumerate(parts[index:], index):
                matrix = weights.products[part, columns] + (other != index) * weights.products[columns, part].T
                if matrix.any():
                    terms.append(((index, other), _Products(matrix=matrix)))
        # The context's terms go first, while the sum is still one row.
        terms.sort(key=lambda term: max(layout[index].scope for index in term[0]))
        self._parts, self.terms = [used for used, _ in terms], nn.ModuleList(term for _, term in terms)

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        logit = self.level
        for used, term in zip(self._parts, self.terms, strict=True):
            logit = logit + term(*(parts[index] for index in used))
        return logit


class Effects(nn.Module):
    """Looks up each field's row of a table: its effect and, if the table has a second column, its familiarity."""

    def __init__(self, sides: list[Side], table: Floats, rate: float = 0.0) -> None:
        super().__init__()
        self._sides = [side for side in sides if side.fields]
        self.table = Table(_tensor(table), rate, sum(len(side.fields) for side in sides))

    def forward(self, inputs: Inputs) -> list[Tensor]:
        """[row, field x column] for each side that has fields."""
        return [self._side(side, inputs) for side in self._sides]

    def _side(self, side: Side, inputs: Inputs) -> Tensor:
        parts = [self._bag(bag, inputs) for bag in side.bags]
        if side.ids:
            parts.append(by_row(self.table(side.ids_of(inputs))))
        return side_by_side(parts)

    def _bag(self, bag: int, inputs: Inputs) -> Tensor:
        """The effects' sum over the root of the bag's size, so that a long bag is no louder; the others' mean."""
        sums, sizes = pool(inputs, bag, self.table(tokens_of(inputs, bag)))
        divisors = sizes.sqrt() if sums.shape[1] == 1 else torch.cat([sizes.sqrt(), sizes], 1)
        return (sums / divisors).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)


class WideSignals(NamedTuple):
    """What the click model's wide half says about some rows.

    In serving it is looked up. A training row brings it along as it stood *before* that row, so that the network
    learns how far to trust it without seeing the row's own click.
    """

    effects: list[Tensor]
    """[row, field x (effect, familiarity)] for each side that has fields"""
    content: Tensor
    """[row, 1], with the level"""
    earliness: Tensor | None = None
    """[row, 1]: how much less the effects knew then than they will in serving."""
