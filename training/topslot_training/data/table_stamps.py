"""For each row of a version's tables, since when it holds and whether a refresh brought it.

With that, neither a late export nor a warm start puts an older row in place of a newer one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot.features.tables import StoredTable
from topslot.scorer import Scorer
from topslot_training.data.parsed import all_missing, feature_column, from_parsed
from topslot_training.data.tables import Table

_STAMPS = pl.Schema({"key": pl.UInt64, "time": pl.Float64, "refreshed": pl.Boolean})
_ALWAYS = -np.inf  # the time of a row that has none
_MOMENT = 1e-3  # in seconds


def stamps_of(table: Table) -> pl.DataFrame:
    """For each key's latest row."""
    keys = table.latest_keys
    return keys.select("key", time="time" if "time" in keys else _ALWAYS, refreshed=pl.col("index") >= table.read_rows)


def save_stamps(folder: Path, number: int, stamps: pl.DataFrame) -> None:
    """A table without times needs none until it is refreshed."""
    if len(telling := stamps.filter(pl.col("refreshed") | (pl.col("time") > _ALWAYS))):
        telling.write_parquet(_path(folder, number))


def _path(folder: Path, number: int) -> Path:
    return folder / f"table{number}-stamps.parquet"


@dataclass(frozen=True)
class StampedTable:
    """One of a version's tables, to be set beside the same table as read from files."""

    stored: StoredTable
    features: Sequence[Feature]
    stamps: pl.DataFrame
    trained_digest: int | None
    """Of the files that training read."""

    @classmethod
    def all_of(cls, scorer: Scorer, folder: Path) -> dict[str, Self]:
        schema, digests, found = scorer.manifest.encoder, scorer.manifest.training.get("table_digests", {}), {}
        for number, (table, stored) in enumerate(zip(schema.tables, scorer.encoder.tables, strict=True)):
            path = _path(folder, number)
            stamps = pl.read_parquet(path, glob=False) if path.exists() else _STAMPS.to_frame()
            found[table.name] = cls(stored, schema.features, stamps, digests.get(table.name))
        return found

    def without_outdated(self, table: Table) -> Table:
        """Without the keys of which the version has a later row."""
        if "time" not in table.keys:
            return table
        outdated = self._beside(table.latest_keys).filter(pl.col("time") < pl.col("stored_time"))
        return replace(table, keys=table.keys.join(outdated, on="key", how="anti", maintain_order="left"))

    def refreshed_with(self, table: Table) -> pl.DataFrame:
        """The stamps after a refresh. A row without a time counts as just later than the one that it replaces."""
        time = pl.col("time") if "time" in table.keys else pl.col("stored_time").fill_null(_ALWAYS) + _MOMENT
        newer = self._beside(stamps_of(table)).select("key", time=time, refreshed=True)
        return pl.concat([self.stamps.join(newer, on="key", how="anti"), newer])

    def ahead_of(self, table: Table) -> pl.DataFrame:
        """The stamps of the refreshed rows that the table's files have not caught up with.

        That is all of them while the files are as training found them. After that, only times can tell.
        """
        refreshed = self.stamps.filter("refreshed")
        if not len(refreshed) or table.digest == self.trained_digest:
            return refreshed
        if "time" not in table.keys:
            return refreshed.clear()
        both = refreshed.join(table.latest_keys.select("key", in_files="time"), on="key", how="left")
        after_the_export = pl.col("time") > table.keys["time"].max()  # an older key that they lack has been retired
        return both.filter((pl.col("time") > pl.col("in_files")).fill_null(after_the_export)).drop("in_files")

    def with_refreshed_rows(self, table: Table) -> Table:
        """For a warm start, whose features are the version's."""
        if self.stored.names != table.schema.columns or not len(stamps := self.ahead_of(table)):
            return table
        found = self.stored.take(self.stored.rows_of(stamps["key"].to_numpy()))
        return table.with_rows(
            stamps.with_columns(from_parsed(values).alias(feature_column(n)) for n, values, _ in found)
        )

    def history_in(self, table: Table) -> Table:
        """The rows of a table with times that held before the version's own. From then on it leaves values missing."""
        earlier = self._beside(table.keys).filter(pl.col("time") < pl.col("stored_time")).drop("stored_time")
        missing = (all_missing(f, len(self.stamps)).alias(feature_column(f.name)) for f in table.columns(self.features))
        return replace(table, keys=earlier).with_rows(self.stamps.with_columns(missing))

    def _beside(self, keys: pl.DataFrame) -> pl.DataFrame:
        return keys.join(self.stamps.select("key", stored_time="time"), on="key", how="left", maintain_order="left")
