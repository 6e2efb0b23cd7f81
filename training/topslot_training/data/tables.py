"""Tables of ads or queries: read, joined to a log's rows by key, and stored in a version."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from topslot.errors import ConfigError, LogError
from topslot.features.schema import Feature, TableSchema
from topslot.features.tables import ADVERTISER, TableRows
from topslot_training import config
from topslot_training.data.features import FeatureReader
from topslot_training.data.kinds import categorical
from topslot_training.data.parsed import all_missing, feature_column, is_missing, to_parsed
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import find_files
from topslot_training.data.reading.names import plain_name
from topslot_training.data.spill import SpillFile

_ADVERTISER = Feature(name=ADVERTISER, kind="categorical")


@dataclass(frozen=True)
class Table:
    """Parsed features by `key` and, if rows hold from a time on, by `time`."""

    schema: TableSchema
    batches: SpillFile
    keys: pl.DataFrame
    """The `key` and maybe the `time` of each row, with its `index` in the batches. The oldest are first."""

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return pl.concat(self.batches, rechunk=True).drop("spelled")

    @cached_property
    def latest_keys(self) -> pl.DataFrame:
        return self.keys.unique("key", keep="last") if "time" in self.keys else self.keys

    def fill(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
        """A log's rows with this table's values wherever they have none, and how many found no row here."""
        keys = rows.select(key=feature_column(self.schema.key))
        if "time" in self.keys and "time" in rows:
            keys = keys.with_columns(rows["time"]).with_row_index("order").sort("time")
            places = keys.join_asof(self.keys, on="time", by="key", check_sortedness=False).sort("order")["index"]
        else:
            places = keys.join(self.latest_keys, on="key", how="left", maintain_order="left")["index"]
        for name in map(feature_column, self.schema.features):
            wanted = is_missing(rows[name]) & places.is_not_null()
            theirs = self._rows[name].gather(places)
            rows = rows.with_columns(theirs if wanted.all() else theirs.zip_with(wanted, rows[name]))
        return rows, places.null_count()

    def latest(self, features: Sequence[Feature]) -> Iterator[TableRows]:
        """The latest row of each key, in pieces. `features` are the model's, which know their vectors' widths."""
        is_latest, start = np.zeros(len(self.keys), bool), 0
        is_latest[self.latest_keys["index"]] = True
        for batch in self.batches:
            if len(rows := batch.filter(is_latest[start : (start := start + len(batch))])):
                columns = {f.name: to_parsed(f, rows[feature_column(f.name)]) for f in self._stored(features)}
                yield TableRows(rows["key"].to_numpy(), columns)

    def to_store(self, features: Sequence[Feature]) -> Iterator[TableRows]:
        """The same, after the row for absent keys."""
        yield TableRows(
            np.zeros(1, np.uint64), {f.name: to_parsed(f, all_missing(f, 1)) for f in self._stored(features)}
        )
        yield from self.latest(features)

    def _stored(self, features: Sequence[Feature]) -> list[Feature]:
        by_name = {f.name: f for f in [_ADVERTISER, *features]}
        return [by_name[name] for name in self.schema.columns]


def named_table(text: str) -> tuple[str, str]:
    """`ads=FILE`, or a file that gives the table its own name."""
    name, equals, path = text.partition("=")
    if equals and "/" not in name and not Path(text).exists():
        return name, path
    return plain_name(Path(text).name.split(".")[0]) or "table", text


def read_table(
    name: str,
    source: config.Table,
    features: Sequence[Feature],
    reading: config.Reading,
    findings: Findings,
    feature_reader: FeatureReader,
    respell: Collection[str] = (),
) -> Table:
    """It supplies those of the `features` that are among its columns."""
    files = find_files(source.path, reading)
    supplied = [f for f in features if f.name != source.key and any(f.name in file.columns for file in files)]
    _check(name, source, supplied, features)
    is_extra = all(ADVERTISER in file.columns for file in files) and all(f.name != ADVERTISER for f in features)
    kept, batches = supplied + [_ADVERTISER] * is_extra, SpillFile()
    for file in files:
        names = [source.key, *filter(None, [source.time]), *(f.name for f in kept)]
        for batch, numbers in numbered_batches(file, names):
            reader = BatchReader(file, batch, findings, respell)
            reader.refuse_rounded_ids(source.key)
            reader.demand((text := reader.text(source.key)) != "", source.key, "the table's key")
            rows = {"key": categorical.parse(text), "spelled": text} | (
                {"time": reader.time(source.time)} if source.time else {}
            )
            rows |= feature_reader.read_all(reader, kept, names, len(batch))
            batches.append(len(batches.sizes), reader.settle(pl.DataFrame(rows), numbers, reading.skip_bad_rows))
    schema = TableSchema(name=name, key=source.key, features=[f.name for f in supplied], extras=[ADVERTISER] * is_extra)
    return Table(schema, batches, _keys(name, source, batches))


def _keys(name: str, source: config.Table, batches: SpillFile) -> pl.DataFrame:
    if not sum(batches.sizes.values()):
        raise LogError(f"table `{name}` has no rows in {source.path}")
    order = ["time", "key"] if source.time else ["key"]
    keys = pl.concat(batches.read(index, order) for index in batches.sizes).with_row_index().sort(order)
    if len(repeats := keys.filter(pl.all_horizontal(pl.col(order) == pl.col(order).shift()))):
        spelled = next(found for rows in batches for found in rows.filter(key=repeats["key"][0])["spelled"])
        advice = (
            " at one time" if source.time else f"; if it changes over time, name its time column in tables.{name}.time"
        )
        raise LogError(f"table `{name}` ({source.path}) has the key {spelled!r} more than once{advice}")
    return keys


def _check(name: str, source: config.Table, supplied: list[Feature], features: Sequence[Feature]) -> None:
    if not supplied:
        raise ConfigError(f"no column of table `{name}` ({source.path}) is listed as a feature, besides its key")
    key_is_shared = any(f.name == source.key and f.context for f in features)
    if not key_is_shared and (shared := [f.name for f in supplied if f.context]):
        raise ConfigError(f"`{shared[0]}` is in features.context, so the key of its table, `{source.key}`, must be too")
