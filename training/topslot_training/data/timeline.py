"""A log's rows in parts that follow time. The last part is held out."""

from collections import defaultdict

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.data.spill import SpillFile, regroup
from topslot_training.runtime.process_group import ProcessGroup

_KEYS = ("time", "request")
_PARTS_A_BATCH = 3


class Timeline:
    """Most logs are all but sorted already. Their parts are picked out of the batches as read, with no second copy."""

    def __init__(
        self, batches: SpillFile, sample: pl.DataFrame, shares: Floats, group: ProcessGroup, whole_requests: bool
    ) -> None:
        """`shares` says how much of the log lies before the end of each part but the held-out one."""
        self._spill, self._group = batches, group
        self._keys = [name for name in _KEYS if name in sample]
        self._cuts = np.where(shares < 1, np.quantile(_order(sample), shares, method="higher"), np.inf)
        self._begun = pl.Series("request", [], pl.UInt64)
        if whole_requests and "time" in sample:
            self._begun = self._requests_across(self._cuts[-1])
        self._sources: defaultdict[int, list[int]] = defaultdict(list)
        self.held_out_rows = 0
        for batch in batches.sizes:
            sizes = np.bincount(self._part_of(batches.read(batch, self._keys)), minlength=len(shares) + 1)
            self.held_out_rows += int(sizes[-1])
            for part in np.flatnonzero(sizes).tolist():
                self._sources[part].append(batch)
        self._regrouped = sum(map(len, self._sources.values())) > _PARTS_A_BATCH * len(batches.sizes) + len(shares)
        if self._regrouped:
            self._spill = regroup(batches, self._part_of, len(shares) + 1)

    def part(self, index: int, columns: list[str] | None = None) -> pl.DataFrame:
        """This rank's rows of one part."""
        if self._regrouped:
            return self._spill.read(index, columns)
        needed = columns and list(dict.fromkeys(columns + self._keys))
        batches = (self._spill.read(batch, needed) for batch in self._sources[index] or [0])
        picked = (rows.filter(self._part_of(rows) == index).select(columns or pl.all()) for rows in batches)
        return pl.concat(picked, rechunk=True)

    def _part_of(self, rows: pl.DataFrame) -> Ints:
        parts: Ints = self._cuts.searchsorted(_order(rows), side="right")
        if len(self._begun):
            parts = np.minimum(parts, len(self._cuts) - rows["request"].is_in(self._begun.implode()).to_numpy())
        return parts

    def _requests_across(self, cut: float) -> pl.Series:
        """Requests with rows on both sides of the cut. They stay with the training rows, whole."""
        found = self._begun
        for late in (True, False):
            wanted, pieces = found.implode(), [found.clear()]
            for batch in self._spill.sizes:
                rows = self._spill.read(batch, self._keys)
                requests = rows["request"].filter((_order(rows) >= cut) == late)
                pieces.append(requests.unique() if late else requests.filter(requests.is_in(wanted)).unique())
            found = self._group.all_gather(pl.concat(pieces).to_frame())["request"].unique()
        return found


def _order(rows: pl.DataFrame) -> Floats:
    """Time, with ties broken at random but alike for all rows of a request."""
    chance: Floats = rows["request"].to_numpy() / 2.0**64
    return chance + rows["time"].to_numpy() if "time" in rows else chance
