"""The current version, as far as a new one is checked against it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from topslot.errors import VersionError
from topslot.scorer import Scorer
from topslot.versions.manifest import Manifest
from topslot.versions.store import ModelStore
from topslot_training.data.table_stamps import StampedTable
from topslot_training.methods.conversion.maturity import delay_of
from topslot_training.methods.state import History
from topslot_training.release.record import history_of
from topslot_training.release.state_files import HOURLY, REPLAY
from topslot_training.runtime.progress import say
from topslot_training.stats.delay import Delay


@dataclass(frozen=True)
class Current:
    """Its scorer, and what it stored about its rows."""

    folder: Path
    scorer: Scorer
    history: History
    hourly: pl.DataFrame
    replay: pl.DataFrame
    """Its latest rows. Format 1 kept none."""
    delay: Delay | None

    @property
    def manifest(self) -> Manifest:
        return self.scorer.manifest

    @cached_property
    def tables(self) -> dict[str, StampedTable]:
        return StampedTable.all_of(self.scorer, self.folder)

    @property
    def outcome_parts(self) -> list[str]:
        """The parts of a conversion that it learned from, by their keys in [columns]."""
        has = ["conversion"] * ("pcvr" in self.manifest.outputs)
        return has + [part for part in ("conversion_time", "value") if has and part in self.replay]


def open_current(store: ModelStore, required: bool = False) -> Current | None:
    """None if there is none, or if it is damaged: workers are then serving an earlier one, or nothing."""
    if store.current() is None and not required:
        return None
    try:
        scorer = Scorer(folder := store.folder())
    except VersionError as error:
        if required:
            raise
        say(f"the current version cannot be compared with: {error}")
        return None
    manifest = scorer.manifest
    if manifest.format == 1:
        return Current(folder, scorer, history_of(manifest), _totals_of_format_1(manifest), pl.DataFrame(), None)
    hourly, replay = (pl.read_parquet(folder / name, glob=False) for name in (HOURLY, REPLAY))
    return Current(folder, scorer, history_of(manifest), hourly, replay, delay_of(manifest))


def _totals_of_format_1(manifest: Manifest) -> pl.DataFrame:
    """It kept only each position's click rate, so its rows are spread evenly over the positions, at no time."""
    ctrs = np.array(manifest.training["raw_ctrs"])
    views = np.full(len(ctrs), manifest.training["rows"] / len(ctrs))
    totals = pl.DataFrame(
        {"position": np.arange(1, len(ctrs) + 1, dtype=np.int16), "rows": views.astype(np.int64), "views": views}
    )
    return totals.select(
        pl.lit(0, pl.Int64).alias("hour"),
        pl.all(),
        clicks=views * ctrs,
        noise=views * ctrs,
        conversions=0.0,
        age=np.inf,
    )
