"""A log's rows put together into pages, in random chunks on disk."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import torch

from topslot.errors import LogError
from topslot.features.vocabulary import Vocabulary
from topslot_training.data.log import Log
from topslot_training.data.spill import SpillFile, regroup
from topslot_training.stats.click_models.fitting import PageSet
from topslot_training.stats.click_models.pages import Pages
from topslot_training.stats.curve.evidence import unit_of

_HELD_OUT_EVERY = 5  # holding out more narrows the perplexities' intervals, and leaves less to fit to
_CHUNK_CELLS = 2_000_000  # slots of pages in memory at once; larger chunks mix the pages better
_GAP = -1  # the code of an empty slot


class PagedLog:
    """A log as pages, for fitting click models. One request in five, at random, is held out."""

    def __init__(self, log: Log) -> None:
        self.slots, self.pages, self.several_clicks = len(log.views), 0, 0
        self._click_rate = float(log.clicks.sum() / log.views.sum())
        pairs = self._pairs(log)
        self._parents = [
            torch.tensor(pairs[name].rank("dense").to_numpy().astype(np.int64) - 1) for name in pairs.columns[1:]
        ]
        vocabulary = Vocabulary.build(pairs["unit"].to_numpy(), np.arange(len(pairs)))
        cells = log.rows * self.slots * log.views[0] / log.views.sum()
        parts = int(max(1, log.rows // log.sizes.part, cells // _CHUNK_CELLS))
        slim = (
            rows.select("request", "position", "label", pair=vocabulary.lookup(unit_of(rows).to_numpy(), 0))
            for rows in log.batches()
        )
        self._training, self._held_out = SpillFile(), SpillFile()
        for part, rows in enumerate(
            regroup(slim, lambda rows: (rows["request"].to_numpy() >> np.uint64(32)).astype(np.int64) % parts, parts)
        ):
            pages = self._paginate(rows.sort("request"), log)
            held_out = pl.col("request") // 1024 % _HELD_OUT_EVERY == 0
            self._training.append(part, pages.filter(~held_out))
            self._held_out.append(part, pages.filter(held_out))

    @staticmethod
    def _pairs(log: Log) -> pl.DataFrame:
        """Each (query, ad) pair once, with its ad and its query."""
        found: list[pl.DataFrame] = []
        for rows in log.batches():
            found.append(rows.select(unit_of(rows), *(name for name in ("ad", "query") if name in rows)).unique("unit"))
            if sum(map(len, found[1:])) > max(len(found[0]), log.sizes.part):
                found = [pl.concat(found).unique("unit")]
        return pl.concat(found).unique("unit").sort("unit")

    def _paginate(self, rows: pl.DataFrame, log: Log) -> pl.DataFrame:
        """A row for each page. A slot's code is twice its pair, plus 1 for a click."""
        page, requests = rows["request"].rle_id().to_numpy(), rows["request"].unique(maintain_order=True)
        codes = np.full((len(requests), self.slots), _GAP, np.int32)
        codes[page, rows["position"].to_numpy() - 1] = 2 * rows["pair"].to_numpy() + rows["label"].to_numpy().astype(
            int
        )
        if repeats := len(rows) - np.count_nonzero(codes != _GAP):
            raise LogError(
                f"`{log.config.columns.request}` does not tell pages apart: "
                f"{repeats:,} or more rows repeat a position of their request"
            )
        self.pages += len(codes)
        self.several_clicks += int(np.sum(((codes > 0) & (codes % 2 == 1)).sum(1) > 1))
        return pl.DataFrame({"request": requests, "codes": codes})

    def training(self) -> PageSet:
        def chunks() -> Iterator[Pages]:
            return (_pages(frame) for frame in self._training if len(frame))

        return PageSet(chunks, sum(self._training.sizes.values()), self.slots, self._parents, self._click_rate)

    def held_out(self) -> Iterator[tuple[pl.DataFrame, Pages]]:
        """Each chunk with the frame that names its requests."""
        return ((frame, _pages(frame)) for frame in self._held_out if len(frame))

    def everything(self) -> Iterator[Pages]:
        return (_pages(frame) for spill in (self._training, self._held_out) for frame in spill if len(frame))


def _pages(frame: pl.DataFrame) -> Pages:
    codes = torch.from_numpy(frame["codes"].to_numpy().T.copy())
    known = codes.clamp(min=0)
    return Pages((known >> 1).long(), (codes != _GAP).float(), (known & 1).float())
