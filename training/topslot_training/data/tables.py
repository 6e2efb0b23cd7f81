"""Tables of ads or queries: read, joined to a log's rows by key, and stored in a version."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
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
_SECONDS_A_DAY = 86400


@dataclass(frozen=True)
class Table:
    """Parsed features by `key` and, if rows hold from a time on, by `time`."""

    schema: TableSchema
    batches: SpillFile
    """As read from its files."""
    keys: pl.DataFrame
    """The `key` and maybe the `time` of each row in use, oldest first, with its `index` among all rows."""
    added: pl.DataFrame | None = None
    """Rows that are not from the files. They are numbered after those."""

    @property
    def read_rows(self) -> int:
        return sum(self.batches.sizes.values())

    @cached_property
    def digest(self) -> int:
        """Of the files' rows, in any order. Another release of polars may take them for changed."""
        return sum(int(batch.hash_rows().to_numpy().sum()) for batch in self.batches) % 2**63

    def with_rows(self, rows: pl.DataFrame) -> Table:
        """With more rows, each in place of any that has its key and time."""
        order = _order("time" in self.keys)
        keys = pl.concat([self.keys, rows.select(order).with_row_index(offset=self.read_rows)])
        return replace(self, keys=keys.unique(order, keep="last").sort(order), added=rows)

    def _frames(self) -> Iterator[pl.DataFrame]:
        for rows in chain(self.batches, [] if self.added is None else [self.added]):
            yield rows.select(pl.selectors.by_name("key", *map(feature_column, self.schema.columns)))

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return pl.concat(self._frames(), rechunk=True)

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
        indexes, start = np.sort(self.latest_keys["index"].to_numpy()), 0
        for batch in self._frames():
            first, last = indexes.searchsorted([start, start + len(batch)])
            rows, start = batch[indexes[first:last] - start], start + len(batch)
            if len(rows):
                columns = {f.name: to_parsed(f, rows[feature_column(f.name)]) for f in self.columns(features)}
                yield TableRows(rows["key"].to_numpy(), columns)

    def to_store(self, features: Sequence[Feature]) -> Iterator[TableRows]:
        """The same, after the row for absent keys."""
        yield TableRows(
            np.zeros(1, np.uint64), {f.name: to_parsed(f, all_missing(f, 1)) for f in self.columns(features)}
        )
        yield from self.latest(features)

    def columns(self, features: Sequence[Feature]) -> list[Feature]:
        """Those of the model's `features` that it has, and the advertiser if it keeps one besides."""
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
    keys = _keys(name, source, batches)
    if source.time and (early := int((keys["time"] > time.time() + _SECONDS_A_DAY).sum())):
        findings.counts[
            f"rows of table `{name}` are dated in the future, though each key's last is served at once"
        ] += early
    return Table(schema, batches, keys)


def _order(timed: bool) -> list[str]:
    return ["time", "key"] if timed else ["key"]


def _keys(name: str, source: config.Table, batches: SpillFile) -> pl.DataFrame:
    if not sum(batches.sizes.values()):
        raise LogError(f"table `{name}` has no rows in {source.path}")
    order = _order(bool(source.time))
    keys = pl.concat(batches.read(index, order) for index in batches.sizes).with_row_index().sort(order)
    if len(repeats := keys.filter(pl.all_horizontal(pl.col(order) == pl.col(order).shift()))):
        spelled = next(found for rows in batches for found in rows.filter(key=repeats["key"][0])["spelled"])
        advice = f"; if it changes over time, it needs a time column, which tables.{name}.time names"
        advice = " at one time" if source.time else advice
        raise LogError(f"table `{name}` ({source.path}) has the key {spelled!r} more than once{advice}")
    return keys


def _check(name: str, source: config.Table, supplied: list[Feature], features: Sequence[Feature]) -> None:
    if not supplied:
        raise ConfigError(f"no column of table `{name}` ({source.path}) is listed as a feature, besides its key")
    key_is_shared = any(f.name == source.key and f.context for f in features)
    if not key_is_shared and (shared := [f.name for f in supplied if f.context]):
        raise ConfigError(f"`{shared[0]}` is in features.context, so the key of its table, `{source.key}`, must be too")
