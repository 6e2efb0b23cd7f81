"""Rows that are exactly alike, found on disk.

Numbering each row among its likes gives every row a random draw of its own that does not depend on the files' order.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Ints
from topslot_training.data.spill import Regrouper, SpillFile
from topslot_training.runtime.process_group import ProcessGroup

_HASHES_IN_MEMORY = 1_000_000
_FEWEST_TO_SHOW_COPIES = 50  # distinct rows. That all their counts share a divisor by chance has the odds 2^-50.


@dataclass(frozen=True)
class Repeats:
    """For each batch, its rows that are like an earlier row of the log."""

    by_batch: SpillFile
    count: int
    copies: int
    """k, if every row is in the log a multiple of k times, as when one file was delivered k times."""

    def occurrences(self, batch: int, rows: int) -> Ints:
        """For each row, how many like it came before."""
        found = np.zeros(rows, np.int64)
        if self.by_batch.sizes.get(batch):
            repeated = self.by_batch.read(batch)
            found[repeated["row"].to_numpy()] = repeated["occurrence"].to_numpy()
        return found


def find_repeats(hashes: Iterable[pl.Series], rows: int, batches: int, group: ProcessGroup) -> Repeats:
    """`hashes` has the row hashes of each of this rank's batches. `rows` counts those of all ranks."""
    parts = 1 + rows // _HASHES_IN_MEMORY
    by_hash, by_batch = Regrouper(parts), Regrouper(max(batches, 1))
    by_hash.add(pl.DataFrame(schema={"hash": pl.UInt64, "row": pl.UInt32, "batch": pl.Int32}), np.empty(0, np.int64))
    for batch, column in enumerate(hashes):
        frame = column.to_frame("hash").with_row_index("row").select("hash", "row", batch=pl.lit(batch, pl.Int32))
        by_hash.add(frame, (column % parts).to_numpy().astype(np.int64))
    spill, distinct, divisor = by_hash.finish(), 0, 0
    for part in range(parts):
        found = group.all_gather(spill.read(part).with_columns(rank=pl.lit(group.rank, pl.Int16)))
        if found["hash"].n_unique() == len(found):
            distinct, divisor = distinct + len(found), 1 if len(found) else divisor
            continue
        found = found.sort("hash")
        counts = found["hash"].rle().struct.field("len").to_numpy().astype(np.int64)
        distinct, divisor = distinct + len(counts), int(np.gcd.reduce(counts, initial=divisor))
        found = found.with_columns(occurrence=np.arange(len(found)) - (counts.cumsum() - counts).repeat(counts))
        mine = found.filter(pl.col("occurrence") > 0, rank=group.rank)
        by_batch.add(mine.select("row", "occurrence"), mine["batch"].to_numpy())
    return Repeats(by_batch.finish(), rows - distinct, divisor if distinct >= _FEWEST_TO_SHOW_COPIES else 1)
