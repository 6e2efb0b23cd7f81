"""Encoded rows: as frames on disk, and as batches of tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import torch
from torch import Tensor

from topslot.features.encoder import list_inputs, list_names
from topslot.types import Arrays
from topslot_training.data.log import PART_ROWS
from topslot_training.data.reading.cells import as_lists
from topslot_training.data.spill import SpillFile, regroup
from topslot_training.model.layers import Inputs
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.runtime.randomness import stream

_INPUT, _LIST = "input:", "list:"
_TARGETS = ("label", "weight", "position", "outcome", "propensity")
_BATCHED = pl.selectors.starts_with(_INPUT, _LIST) | pl.selectors.by_name(_TARGETS, require_all=False)
_SCORING_ROWS = 8192


def with_inputs(rows: pl.DataFrame, inputs: Arrays) -> pl.DataFrame:
    """Add the graph's inputs to a frame, one row of each to a row."""
    columns, inputs, index = {}, dict(inputs), 0
    while list_names(index)[0] in inputs:
        tokens, _, sizes = map(inputs.pop, list_names(index))
        columns[f"{_LIST}{index}"] = as_lists(pl.Series(tokens, dtype=pl.Int32), sizes.astype(np.int64))
        index += 1
    for name, values in inputs.items():
        columns[_INPUT + name] = pl.Series(values.astype(np.int32) if values.dtype == np.int64 else values)
    return rows.with_columns(**columns)


def inputs_of(rows: pl.DataFrame) -> Arrays:
    inputs: Arrays = {}
    for column in rows.iter_columns():
        if column.name.startswith(_INPUT):
            inputs[column.name.removeprefix(_INPUT)] = column.to_numpy()
        elif column.name.startswith(_LIST):
            tokens, sizes = column.explode(empty_as_null=False).to_numpy(), column.list.len().to_numpy()
            inputs |= list_inputs(int(column.name.removeprefix(_LIST)), tokens, sizes)
    return inputs


def tensors(arrays: Arrays, device: torch.device | str = "cpu") -> Inputs:
    return {
        name: torch.from_numpy(np.array(values, np.int64 if values.dtype.kind in "iu" else np.float32)).to(device)
        for name, values in arrays.items()
    }


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: Inputs
    label: Tensor
    """Clicks per impression."""
    weight: Tensor
    """Impressions, scaled so that the log's mean is 1."""
    position: Tensor
    outcome: Tensor = field(default_factory=Tensor)
    """Conversions per click, or the grade scaled to between 0 and 1."""
    propensity: Tensor = field(default_factory=Tensor)

    @classmethod
    def of(cls, rows: pl.DataFrame, device: torch.device | str = "cpu") -> "Batch":
        targets = {name: rows[name].to_numpy() for name in _TARGETS if name in rows}
        return cls(tensors(inputs_of(rows), device), **tensors(targets, device))

    def __len__(self) -> int:
        return len(self.label)

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean over impressions. It is 0 for a rank's empty share of a batch."""
        return (self.weight * values).sum() / max(len(self), 1)


def in_order(rows: pl.DataFrame, device: torch.device) -> Iterator[Batch]:
    return (Batch.of(part, device) for part in (rows.iter_slices(_SCORING_ROWS) if len(rows) else [rows]))


class Rows:
    """Rows to train on, in random parts. Every rank is given all rows, and keeps its even share."""

    def __init__(self, frames: Iterable[pl.DataFrame], count: int, group: ProcessGroup, seed: int) -> None:
        self.parts, self._group = max(1, -(-count // (PART_ROWS * group.size))), group
        random = stream("parts", seed, group.rank)
        mine = (group.shard(frame).select(_BATCHED) for frame in frames)
        self._spill: SpillFile = regroup(mine, lambda rows: random.integers(self.parts, size=len(rows)), self.parts)
        self._sizes = group.all_reduce(np.array([self._spill.sizes[part] for part in range(self.parts)]))
        self.count = int(self._sizes.sum())

    def batches(self, part: int, size: int, random: np.random.Generator, device: torch.device) -> list[Batch]:
        """One part, shuffled. All ranks get the same number of batches, and the last takes what is left.

        They are made all at once, since steps run faster with nothing in between.
        """
        rows = self._spill.read(part)
        rows = rows[random.permutation(len(rows))]
        steps = max(round(self._sizes[part] / (size * self._group.size)), min(self._sizes[part], 1))
        return [Batch.of(rows.slice(step * size, size if step < steps - 1 else None), device) for step in range(steps)]
