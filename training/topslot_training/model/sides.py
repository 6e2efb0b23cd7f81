"""From the encoder's inputs to one flat vector for each side of a request."""

import torch
from torch import Tensor, nn

from topslot.features.encoder import SIDES, list_names
from topslot.features.schema import Schema
from topslot_training.data.encoding import Encoding
from topslot_training.model.layers import Inputs, Table, mean_of_list

_FALLBACK_SHARE = 0.02
_EMBEDDING_RATE = 0.05
_EMBEDDING_SPREAD = 0.01


class IdTables(nn.Module):
    """An id's record is its embedding, that embedding's squared length, its effect and the effect's certainty.

    Training keeps the parts in two tables. `fuse` lays every record out whole, so that serving reads one.
    """

    effects: Tensor
    records: Tensor | None

    def __init__(self, encoding: Encoding, width: int, with_effects: bool) -> None:
        super().__init__()
        self.width, self.record_width = width, width + 1 + 2 * with_effects
        self.embeddings = Table(encoding.fallbacks.stop, width, _EMBEDDING_RATE, _EMBEDDING_SPREAD)
        self.register_buffer("effects", torch.zeros(len(encoding.fields), 2 * with_effects), persistent=False)
        self.register_buffer("records", None, persistent=False)

    def forward(self, ids: Tensor, fallbacks: Tensor, effects: Tensor | None = None) -> Tensor:
        """Training rows bring the `effects` as they stood at the time; all others get the latest.

        Rare ids lie above their field's fallback, and take its embedding. In training a few others
        do too, so that it is always trained.
        """
        if self.records is not None:
            return nn.functional.embedding(ids, self.records)
        rows = ids.minimum(fallbacks)
        if self.training:
            rows = fallbacks.where(torch.rand(ids.shape, device=ids.device) < _FALLBACK_SHARE, rows)
        vectors = self.embeddings(rows)
        effects = self.effects[ids] if effects is None else effects.unflatten(1, (ids.shape[1], 2))
        return torch.cat([vectors, torch.linalg.vecdot(vectors, vectors)[..., None], effects], -1)

    @torch.no_grad()
    def fuse(self, encoding: Encoding) -> None:
        fallbacks = torch.from_numpy(encoding.fields).long() + encoding.fallbacks.start
        records = torch.empty(len(fallbacks), self.record_width)
        for ids in torch.arange(len(fallbacks)).split(1 << 16):
            records[ids] = self(ids, fallbacks[ids])
        self.records = records
        del self.embeddings, self.effects


class Side(nn.Module):
    """Lays a side out as its ids' records, its lists' mean records, then its numbers.

    The buffers pick from that vector: `signals` the effects and the numbers, `summed` the sum of
    the embeddings, and `squares` the sum of their squared lengths.
    """

    fallbacks: Tensor
    signals: Tensor
    summed: Tensor
    squares: Tensor

    def __init__(self, name: str, schema: Schema, tables: IdTables) -> None:
        super().__init__()
        context, lists = SIDES[name], schema.select("list")
        numeric = schema.select("numeric", context)
        self.name, self.ids = name, schema.id_width(context)
        self.lists = [index for index, feature in enumerate(lists) if feature.context == context]
        self.numbers = [f.name for f in numeric] + [f.name for f in numeric if f.optional]
        first = len(lists) + (0 if context else schema.id_width(context=True))
        fields = [*range(first, first + self.ids), *self.lists]
        records = torch.arange(len(fields) * tables.record_width).view(len(fields), tables.record_width)
        self.width = records.numel() + len(self.numbers)
        effects = records[: self.ids, tables.width + 1 :].flatten()
        self.effects = len(effects) // 2
        embedded = records[[i for i, field in enumerate(fields) if not schema.pair or field < len(schema.fields) - 1]]
        pick = torch.eye(self.width)
        for key, value in {
            "fallbacks": torch.tensor(fields, dtype=torch.int64) + schema.embedded,
            "signals": pick[:, torch.cat([effects, torch.arange(records.numel(), self.width)])],
            "summed": pick[:, embedded[:, : tables.width]].sum(1),
            "squares": pick[:, embedded[:, tables.width]].sum(1, keepdim=True),
        }.items():
            self.register_buffer(key, value, persistent=False)

    def forward(self, inputs: Inputs, tables: IdTables) -> Tensor:
        parts = []
        if self.ids:
            effects = inputs.get(f"{self.name}_effects")
            parts.append(tables(inputs[f"{self.name}_ids"], self.fallbacks[: self.ids], effects).flatten(1))
        for index, fallback in zip(self.lists, self.fallbacks[self.ids :], strict=True):
            parts.append(mean_of_list(inputs, index, tables(inputs[list_names(index)[0]], fallback)))
        if self.numbers:
            parts.append(inputs[f"{self.name}_numbers"])
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
