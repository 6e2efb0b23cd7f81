"""Another model's probabilities, given as a column of the log."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.explanation import logit_of
from topslot.types import Floats, Ints
from topslot_training.data.reading.cells import BatchReader
from topslot_training.data.rows import Carried
from topslot_training.stats.losses import log_loss

BASELINE, LEVELLED = "baseline", "baseline_with_levels"
"""The columns of the rows that hold it as it stands, and with a level for each position. NaN is a gap."""

_BINS_A_LOGIT = 50  # levels are fitted to rows binned by score: finer bins cost memory and change nothing
_WIDEST_LOG_LEVEL = 8.0
_SEARCH_ROUNDS = 4  # each narrows the level to a tenth; four leave an error under 0.1%, which costs no visible loss


def baseline_column(column: str) -> Carried:
    def read(reader: BatchReader, name: str) -> pl.Series:
        found = reader.number(name)
        reader.demand(found.is_between(0, 1).fill_null(True), name, "a probability from 0 to 1")
        return found.fill_null(np.nan)

    return Carried(column, BASELINE, read)


@dataclass(frozen=True)
class PositionLevels:
    """A factor for each position, so that a model which knows nothing of position does not lose by that alone.

    They are fitted to the very rows that it is judged on, and multiply its probabilities or its odds, whichever suits
    it better. Every doubt thus goes the baseline's way.
    """

    levels: pl.DataFrame
    """A `level` for each slot. The other columns name the slot, as they do in the rows."""
    on_odds: bool

    @classmethod
    def fit(cls, batches: Iterable[pl.DataFrame], column: str, segment: str | None = None) -> PositionLevels:
        """By maximum likelihood. `column` is the baseline's name in the log.

        A version that has a curve for each segment must not win by that either, so give the rows' `segment` column.
        """
        keys, cells = ["position", *filter(None, [segment])], pl.DataFrame()
        for rows in batches:
            cells = pl.concat([cells, _binned(rows, keys)], how="diagonal").group_by(*keys, "bin").sum()
        if not len(cells):
            raise LogError(f"column `{column}` is empty, so there is no baseline to compare with")
        cells = cells.sort(*keys, "bin").with_columns(pl.col("clicks", "predicted") / pl.col("views"))
        slot = cells.select(keys).to_struct().rle_id().to_numpy()
        views, rate, probability = (cells[name].to_numpy() for name in ("views", "clicks", "predicted"))
        fits = [(*_search(slot, views, rate, probability, on_odds), on_odds) for on_odds in (False, True)]
        _, levels, on_odds = min(fits, key=lambda fit: fit[0])
        return cls(cells.select(keys).unique(maintain_order=True).with_columns(level=levels), on_odds)

    def add_to(self, rows: pl.DataFrame) -> pl.DataFrame:
        keys = self.levels.columns[:-1]
        levels = rows.select(keys).join(self.levels, on=keys, how="left", maintain_order="left")["level"].to_numpy()
        return rows.with_columns(pl.Series(LEVELLED, _scaled(rows[BASELINE].to_numpy(), levels, self.on_odds)))


def _binned(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    rows = rows.select(*keys, "label", BASELINE, views=pl.col("weight").cast(float)).drop_nans(BASELINE)
    bins = (logit_of(rows[BASELINE].to_numpy()) * _BINS_A_LOGIT).astype(np.int32)
    views = pl.col("views")
    return rows.select(*keys, views, bin=bins, clicks=views * pl.col("label"), predicted=views * pl.col(BASELINE))


def _scaled(probability: Floats, level: Floats, on_odds: bool) -> Floats:
    scaled = probability * level
    return scaled / (scaled + 1 - probability) if on_odds else np.minimum(scaled, 1)


def _search(slot: Ints, views: Floats, rate: Floats, probability: Floats, on_odds: bool) -> tuple[float, Floats]:
    """The least total log loss, and each slot's level for it, by a grid that closes in on all slots at once."""
    best, reach = np.zeros(slot.max() + 1), _WIDEST_LOG_LEVEL
    steps = np.linspace(-1, 1, 21)
    for _ in range(_SEARCH_ROUNDS):
        trials = (_scaled(probability, np.exp(best + reach * step)[slot], on_odds) for step in steps)
        losses = np.array([np.bincount(slot, views * log_loss(rate, trial)) for trial in trials])
        best, reach = best + reach * steps[losses.argmin(0)], reach / 10
    return float(losses.min(0).sum()), np.exp(best)
