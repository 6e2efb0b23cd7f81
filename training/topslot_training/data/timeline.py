"""A log's rows in parts that follow time, in an order that does not depend on the files'. The last part is held out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.data.spill import regroup
from topslot_training.data.stored_rows import StoredRows
from topslot_training.runtime.process_group import ProcessGroup

_KEYS = ("time", "request", "draw")
_PARTS_A_BATCH = 3  # where batches are spread over more parts than this, one sorted copy is quicker than picking


@dataclass(frozen=True)
class _Cuts:
    """Says which part each row belongs to."""

    ends: Floats
    """Of each training part."""
    begun: pl.Series
    """Requests with rows on both sides of the last cut. They stay with the training rows, whole."""

    def __call__(self, rows: pl.DataFrame) -> Ints:
        parts: Ints = self.ends.searchsorted(_order(rows), side="right")
        if len(self.begun):
            parts = np.minimum(parts, len(self.ends) - rows["request"].is_in(self.begun.implode()).to_numpy())
        return parts


@dataclass(frozen=True)
class Timeline:
    """Most logs are all but sorted already. Their parts are picked out of the batches as read, with no second copy."""

    read: Callable[[int, list[str] | None], pl.DataFrame]
    """This rank's rows of one part."""
    keys: list[str]
    group: ProcessGroup
    held_out_rows: int

    @classmethod
    def of(
        cls, stored: StoredRows, sample: pl.DataFrame, shares: Floats, group: ProcessGroup, whole_requests: bool
    ) -> Self:
        """`shares` says how much of the log lies before the end of each part but the held-out one."""
        keys = [name for name in _KEYS if name in sample]
        ends = np.where(shares < 1, np.quantile(_order(sample), shares, method="higher"), np.inf)
        straddles = whole_requests and "time" in sample
        cuts = _Cuts(ends, _requests_across(stored, ends[-1], group) if straddles else sample["request"].clear())
        sources: defaultdict[int, list[int]] = defaultdict(list)
        held_out_rows = np.zeros(1, np.int64)
        for batch in stored.indexes:
            sizes = np.bincount(cuts(stored.read(batch, keys)), minlength=len(ends) + 1)
            held_out_rows += sizes[-1]
            for part in np.flatnonzero(sizes).tolist():
                sources[part].append(batch)

        def pick(part: int, columns: list[str] | None) -> pl.DataFrame:
            batches = (stored.read(batch, columns) for batch in sources[part])
            return pl.concat(
                [sample.clear().select(columns or pl.all()), *(b.filter(cuts(b) == part) for b in batches)]
            )

        scattered = sum(map(len, sources.values())) > _PARTS_A_BATCH * len(stored.indexes) + len(ends)
        read = regroup(stored.batches(), cuts, len(ends) + 1).read if scattered else pick
        return cls(read, keys, group, int(group.all_reduce(held_out_rows)[0]))

    def part(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        rows = self.group.all_gather(self.read(index, columns and list(dict.fromkeys(columns + self.keys))))
        return rows.sort(self.keys).select(columns or pl.all())

    def shard(self, index: int) -> tuple[pl.DataFrame, int]:
        """This rank's shard of a part, without putting the others' in order, and the length of the whole."""
        rows = self.group.all_gather(self.read(index, None))
        return rows[self.group.shard(rows.select(pl.arg_sort_by(self.keys))).to_series()], len(rows)


def _requests_across(stored: StoredRows, cut: float, group: ProcessGroup) -> pl.Series:
    found = pl.Series("request", [], pl.UInt64)
    for late in (True, False):  # first all late requests, then those of them that have an early row too
        wanted, pieces = found.implode(), [found.clear()]
        for rows in stored.batches(["time", "request"]):
            requests = rows["request"].filter((_order(rows) >= cut) == late)
            pieces.append(requests.unique() if late else requests.filter(requests.is_in(wanted)).unique())
        found = group.all_gather(pl.concat(pieces).to_frame())["request"].unique()
    return found


def _order(rows: pl.DataFrame) -> Floats:
    """Time, with ties broken at random but alike for all rows of a request."""
    fraction: Floats = rows["request"].to_numpy() / 2.0**64
    return fraction + rows["time"].to_numpy() if "time" in rows else fraction
