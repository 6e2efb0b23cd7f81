"""A log's batches on disk, without the rows that are no evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from topslot.features.text import mixed
from topslot_training.data.outliers import Bounds
from topslot_training.data.repeats import Repeats
from topslot_training.data.spill import SpillFile

EARLIER = -1
"""The batch of rows that came from the current version."""
_STEP = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class StoredRows:
    """This rank's rows, with positions counted from 1. Each has a random `draw` and a `request`, made up if need be."""

    spill: SpillFile
    """As read, with each row's hash as its `draw`."""
    schema: pl.Schema
    repeats: Repeats
    kept_repeat: int
    """Of rows that are alike, one in this many is kept; or only the first if it is 0."""
    bounds: Bounds | None
    """None if no row lies outside them."""
    top: int
    earlier: pl.DataFrame = field(default_factory=pl.DataFrame)
    reweigh: Callable[[pl.DataFrame], pl.DataFrame] | None = None

    @property
    def indexes(self) -> list[int]:
        return [*[EARLIER] * bool(len(self.earlier)), *self.spill.sizes]

    def batches(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """At least one, though a rank may have no rows."""
        return (self.read(index, columns) for index in self.indexes or [0])

    def read(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        if self.reweigh and (columns is None or "weight" in columns):
            return self.reweigh(self._read(index, None)).select(columns or pl.all())
        return self._read(index, columns)

    def _read(self, index: int, columns: list[str] | None) -> pl.DataFrame:
        if index == EARLIER:
            return self.earlier.select(columns or pl.all())
        needed = columns and [name for name in self.schema if name in (*columns, "draw", "position", "time")]
        rows = self.spill.read(index, needed) if index in self.spill.sizes else self.schema.to_frame()
        if self.repeats.count:
            occurrences = self.repeats.occurrences(index, len(rows))
            nth, rest = np.divmod(occurrences, self.kept_repeat or len(rows) + occurrences.max(initial=0) + 1)
            rows = rows.with_columns(draw=rows["draw"].to_numpy() + nth.astype(np.uint64) * _STEP).filter(rest == 0)
        if self.bounds:
            rows = rows.filter(self.bounds.hold("time" in rows))
        if "request" not in self.schema:  # mixed again, so that the sample is no subset of the first or last part
            rows = rows.with_columns(request=mixed(mixed(rows["draw"].to_numpy())))
        rows = rows.with_columns(pl.col("position") + (1 - self.top), replayed=False)
        return rows.select(columns or pl.all())
