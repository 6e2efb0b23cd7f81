"""Encoded rows as batches of tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise, takewhile

import numpy as np
import polars as pl
import torch
from torch import Tensor

from topslot.features.encoder import list_names
from topslot.types import Arrays
from topslot_training.data.encoded import ENCODED, inputs_of
from topslot_training.data.spill import Regrouper, SpillFile
from topslot_training.model.layers import Inputs
from topslot_training.model.wide import WideSignals
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.runtime.randomness import stream

WIDE_EFFECTS, WIDE_CONTENT, EARLINESS = "wide:effects:", "wide:content", "wide:earliness"
"""The columns in which a training row brings its `WideSignals`. The first is followed by a side's name."""
_TARGETS = ("label", "weight", "position", "outcome", "maturity", "propensity")
_BATCHED = ENCODED | pl.selectors.starts_with("wide:") | pl.selectors.by_name(_TARGETS, require_all=False)
_SCORING_ROWS = 8192  # keeps a layer's output in the CPU's cache


def tensors(arrays: Arrays, device: torch.device | str = "cpu") -> Inputs:
    return {
        name: torch.from_numpy(np.array(values, np.int64 if values.dtype.kind in "iu" else np.float32)).to(device)
        for name, values in arrays.items()
    }


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows. Every target is [row]."""

    inputs: Inputs
    wide: WideSignals | None
    mean_weight: float
    """Of the whole log's rows."""
    label: Tensor
    """Clicks per impression."""
    weight: Tensor
    """The impressions that the row stands for."""
    position: Tensor
    outcome: Tensor = field(default_factory=Tensor)
    """Conversions per click, or the grade scaled to between 0 and 1."""
    maturity: Tensor = field(default_factory=Tensor)
    """The probability that a conversion, if there is to be one, has come by now."""
    propensity: Tensor = field(default_factory=Tensor)

    def __len__(self) -> int:
        return len(self.label)

    def mean(self, values: Tensor) -> Tensor:
        """This batch's estimate of the mean over the log's impressions. It is 0 for a rank's empty share."""
        return (self.weight * values).sum() / (max(len(self), 1) * self.mean_weight)


def cut(rows: pl.DataFrame, edges: list[int], mean_weight: float, device: torch.device) -> Iterator[Batch]:
    """A batch for each two neighbouring edges. The rows are converted once, and the batches are views."""
    inputs = tensors(inputs_of(rows), device)
    targets = tensors({name: rows[name].to_numpy() for name in _TARGETS if name in rows}, device)
    wide = tensors({name: rows[name].to_numpy() for name in rows.columns if name.startswith("wide:")}, device)
    bags = [
        (names, inputs.pop(names[0]), owners := inputs.pop(names[1]), owners.cpu().numpy().searchsorted(edges))
        for names in takewhile(lambda names: names[0] in inputs, map(list_names, count()))
    ]
    for index, (start, stop) in enumerate(pairwise(edges)):
        own = {name: values[start:stop] for name, values in inputs.items()}
        for (tokens_name, owners_name, _), tokens, owners, token_edges in bags:
            taken = slice(token_edges[index], token_edges[index + 1])
            own |= {tokens_name: tokens[taken], owners_name: owners[taken] - start}
        signals = _signals({name: values[start:stop] for name, values in wide.items()})
        yield Batch(own, signals, mean_weight, **{name: values[start:stop] for name, values in targets.items()})


def _signals(columns: Inputs) -> WideSignals | None:
    if not columns:
        return None
    effects = [values for name, values in columns.items() if name.startswith(WIDE_EFFECTS)]
    return WideSignals(effects, columns[WIDE_CONTENT], columns.get(EARLINESS))


def in_order(rows: pl.DataFrame, device: torch.device) -> Iterator[Batch]:
    """At least one batch, for scoring."""
    return cut(rows, [*range(0, max(len(rows), 1), _SCORING_ROWS), len(rows)], 1.0, device)


@dataclass(frozen=True)
class ShuffledRows:
    """Rows to train on, in random parts on disk. Each rank has its even share of every part."""

    spill: SpillFile
    sizes: list[int]
    """Of each part, over all ranks."""
    ranks: int
    mean_weight: float

    @property
    def count(self) -> int:
        return sum(self.sizes)

    def batches(self, part: int, size: int, random: np.random.Generator, device: torch.device) -> list[Batch]:
        """One part, shuffled. All ranks get the same number of batches, and the last takes what is left."""
        rows = self.spill.read(part)
        steps = max(round(self.sizes[part] / (size * self.ranks)), min(self.sizes[part], 1))
        edges = [min(step * size, len(rows)) for step in range(steps)]
        return list(cut(rows[random.permutation(len(rows))], [*edges, len(rows)], self.mean_weight, device))


class Shuffler:
    """Makes `ShuffledRows`. Each rank adds its own shard of the rows."""

    def __init__(self, parts: int, mean_weight: float, group: ProcessGroup, seed: int) -> None:
        self._parts, self._mean_weight, self._group = parts, mean_weight, group
        self._random, self._regrouper = stream("parts", seed, group.rank), Regrouper(parts)

    def add(self, rows: pl.DataFrame) -> None:
        mine = rows.select(_BATCHED)
        self._regrouper.add(mine, self._random.integers(self._parts, size=len(mine)))

    def finish(self) -> ShuffledRows:
        spill = self._regrouper.finish()
        sizes = self._group.all_reduce(np.array([spill.sizes[part] for part in range(self._parts)]))
        return ShuffledRows(spill, sizes.tolist(), self._group.size, self._mean_weight)
