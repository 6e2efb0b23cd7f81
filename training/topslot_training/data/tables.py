"""Tables of ads or queries: read whole, joined to a log's rows by key, and stored in a version."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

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

_ADVERTISER = Feature(name=ADVERTISER, kind="categorical")


@dataclass(frozen=True)
class Table:
    """Parsed features by `key` and, if rows hold from a time on, by `time`, oldest first."""

    schema: TableSchema
    rows: pl.DataFrame

    def fill(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
        """A log's rows with this table's values wherever they have none, and how many found no row here."""
        keys, index = rows.select(key=feature_column(self.schema.key)), self.rows.with_row_index()
        if "time" in index and "time" in rows:
            keys = keys.with_columns(rows["time"]).with_row_index("order").sort("time")
            found = keys.join_asof(index.select("key", "time", "index"), on="time", by="key", check_sortedness=False)
            places = found.sort("order")["index"]
        else:
            latest = index.select("key", "index").unique("key", keep="last") if "time" in index else index
            places = keys.join(latest.select("key", "index"), on="key", how="left", maintain_order="left")["index"]
        for name in map(feature_column, self.schema.features):
            wanted = is_missing(rows[name]) & places.is_not_null()
            theirs = self.rows[name].gather(places)
            rows = rows.with_columns(theirs if wanted.all() else theirs.zip_with(wanted, rows[name]))
        return rows, places.null_count()

    def latest(self, features: Sequence[Feature]) -> TableRows:
        """The latest row of each key. `features` are the model's, which know their vectors' widths."""
        latest = self.rows.unique("key", keep="last", maintain_order=True) if "time" in self.rows else self.rows
        by_name = {f.name: f for f in [_ADVERTISER, *features]}
        columns = {
            name: to_parsed(by_name[name], pl.concat([all_missing(by_name[name], 1), latest[feature_column(name)]]))
            for name in self.schema.columns
        }
        return TableRows(latest["key"].to_numpy(), columns)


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
    kept, parts = supplied + [_ADVERTISER] * is_extra, []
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
            parts.append(reader.settle(pl.DataFrame(rows), numbers, reading.skip_bad_rows))
    table = pl.concat(parts, rechunk=True)
    if not len(table):
        raise LogError(f"table `{name}` has no rows in {source.path}")
    if len(repeats := table.filter(pl.struct("key", *["time"] * bool(source.time)).is_duplicated())):
        advice = (
            " at one time" if source.time else f"; if it changes over time, name its time column in tables.{name}.time"
        )
        raise LogError(f"table `{name}` ({source.path}) has the key {repeats['spelled'][0]!r} more than once{advice}")
    schema = TableSchema(name=name, key=source.key, features=[f.name for f in supplied], extras=[ADVERTISER] * is_extra)
    return Table(schema, table.drop("spelled").sort("time" if source.time else "key"))


def _check(name: str, source: config.Table, supplied: list[Feature], features: Sequence[Feature]) -> None:
    if not supplied:
        raise ConfigError(f"no column of table `{name}` ({source.path}) is listed as a feature, besides its key")
    key_is_shared = any(f.name == source.key and f.context for f in features)
    if not key_is_shared and (shared := [f.name for f in supplied if f.context]):
        raise ConfigError(f"`{shared[0]}` is in features.context, so the key of its table, `{source.key}`, must be too")
