"""A learned vector for each common id, and the dot products between them."""

import torch
from torch import Tensor, nn

from topslot.features.schema import Schema
from topslot_training.model.layers import Inputs, Table, dropout_mask, side_by_side
from topslot_training.model.sides import Side, by_row, mean_of_bag, sides_of, tokens_of

_FALLBACK_SHARE = 0.02  # of look-ups that take the fallback in training: more trains it better, and the ids worse
_LEARNING_RATE = 0.05
_FIELDS_AT_FULL_RATE = 10  # beyond this, the fields share the rate, so that a row's logit moves no faster
_INITIAL_DEVIATION = 0.01  # just enough to tell the ids apart


def embedded_fields(side: Side) -> list[int]:
    """Pairs have effects, but no embeddings."""
    return side.bags + side.ids[: side.categorical]


class Embeddings(nn.Module):
    """Rare ids lie above their field's fallback row in the vocabulary, and take its embedding."""

    fallbacks: Tensor
    identities: Tensor

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        self.width, self._sides = width, [side for side in sides_of(schema) if embedded_fields(side)]
        rows = torch.empty(schema.embedded + len(schema.fields), width).normal_(0, _INITIAL_DEVIATION)
        fields = sum(len(embedded_fields(side)) for side in self._sides)
        self.table = Table(rows, _LEARNING_RATE * min(1, _FIELDS_AT_FULL_RATE / fields), fields)
        self.register_buffer("fallbacks", schema.embedded + torch.arange(len(schema.fields)), persistent=False)
        self.register_buffer("identities", torch.eye(width).repeat(len(schema.fields), 1), persistent=False)

    def forward(self, inputs: Inputs) -> list[Tensor]:
        """[row, field x width] for each side that has any. A bag's embedding is the mean of its tokens'."""
        return [self._side(side, inputs) for side in self._sides]

    def _side(self, side: Side, inputs: Inputs) -> Tensor:
        parts = [mean_of_bag(inputs, i, self._look_up(tokens_of(inputs, i), self.fallbacks[i])) for i in side.bags]
        if side.categorical:
            ids = side.ids_of(inputs)
            if side.categorical < len(side.ids):  # a slice of everything would still cost the graph a copy
                ids = ids[:, : side.categorical]
            parts.append(by_row(self._look_up(ids, self.fallbacks[side.ids[0] : side.ids[0] + side.categorical])))
        return side_by_side(parts)

    def _look_up(self, ids: Tensor, fallbacks: Tensor) -> Tensor:
        rows = ids.minimum(fallbacks)
        if self.training:
            rows = fallbacks.where(dropout_mask(ids, _FALLBACK_SHARE), rows)
        vectors: Tensor = self.table(rows)
        return vectors

    def interactions(self, sides: list[Tensor], first_order: bool) -> Tensor:
        """The sum of the dot products of all pairs of a row's embeddings, as [row, 1]: a factorisation machine.

        That is half of the squared length of their sum, less half of their own squared lengths. With `first_order`,
        each embedding's first number also serves as its id's effect.
        """
        first, *others = sides
        total, own = self._sum(first), first.square().sum(1, keepdim=True)
        for side in others:
            total, own = total + self._sum(side), own + side.square().sum(1, keepdim=True)
        products = (total.square().sum(1, keepdim=True) - own) / 2
        return products + total[:, :1] if first_order else products

    def _sum(self, side: Tensor) -> Tensor:
        """Over the fields. A product with stacked identity matrices is several times as fast as a reduction."""
        return side @ self.identities[: side.shape[1]]
