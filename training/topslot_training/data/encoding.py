"""Fits the encoder's vocabulary to a log."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.features.encoder import Encoder
from topslot.features.fields import FieldLookup
from topslot.features.scaling import Projection
from topslot.features.schema import Schema
from topslot.features.vocabulary import Vocabulary
from topslot.types import Floats, Ints, Keys
from topslot_training.data.parsed import parsed_features
from topslot_training.data.spill import gather_rows
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.runtime.progress import say

EMBEDDED_FROM = 10
"""Ids seen less often share their field's fallback embedding, and so train it."""
_COUNTED_ROWS = 1 << 18
_MOST_IDS_A_FOUND_PAIR = 250_000  # a pair has far more values than its features, and its rare ones say next to nothing
_TALLY = pl.Schema({"key": pl.UInt64, "field": pl.Int16, "count": pl.Float32, "recent": pl.Float32})


@dataclass(frozen=True)
class Encoding:
    """A fitted encoder, and what is known of each row of its vocabulary."""

    encoder: Encoder
    keys: Keys
    fields: Ints
    counts: Floats
    """The impressions that had the id."""
    recent: Floats
    """The same, each counting for less as it ages. A full vocabulary keeps the ids with the most."""

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def fallbacks(self) -> range:
        return range(self.schema.embedded, self.schema.embedded + len(self.schema.fields))

    def tally(self, fading: float) -> pl.DataFrame:
        """To go on counting from, once its recent counts have been multiplied by `fading`."""
        rows = pl.DataFrame([self.keys, self.fields, self.counts, self.recent * fading], _TALLY, orient="col")
        return rows.filter(~pl.int_range(pl.len()).is_in(self.fallbacks))

    def rows_of(self, earlier: Encoding) -> Ints:
        """Where each row of an earlier vocabulary is in this one, or -1."""
        rows = self.encoder.vocabulary.lookup(earlier.keys, -1)
        rows[earlier.fallbacks] = self.fallbacks
        return rows


def count_ids(
    schema: Schema, frames: Iterable[pl.DataFrame], recency: pl.Expr, most: int, group: ProcessGroup = ALONE
) -> pl.DataFrame:
    """Each id's field and counts, where `recency` is a row's weight in the recent count.

    Memory follows the distinct ids, up to twice the `most` that will be kept.
    """
    lookup, tallies = FieldLookup(schema, ()), [pl.DataFrame(schema=_TALLY)]

    def by_field(rows: pl.DataFrame) -> Iterator[pl.LazyFrame]:
        parsed = parsed_features((f for f in schema.features if f.form != "vector"), rows)
        weights = rows.select(count="weight", recent=(pl.col("weight") * recency).cast(pl.Float32)).cast(pl.Float64)
        for index, (field, keys) in enumerate(zip(schema.fields, lookup.keys(parsed), strict=True)):
            sizes = parsed[field.features[0]].sizes
            seen = weights if sizes is None else weights[np.arange(len(rows)).repeat(sizes)]
            tally = seen.with_columns(key=keys).lazy().group_by("key").sum().with_columns(field=index)
            yield tally.select(*_TALLY).cast(_TALLY)

    for rows in gather_rows(frames, _COUNTED_ROWS) if schema.fields else ():
        tallies += pl.collect_all(list(by_field(rows)), engine="streaming")
        if sum(map(len, tallies[1:])) > max(len(tallies[0]), 1 << 20):
            tallies = [_kept(_merged(tallies), schema, most, slack=2)]
    return _merged([group.all_gather(_merged(tallies))]) if group.size > 1 else _merged(tallies)


def fit_encoding(
    schema: Schema, projections: Mapping[str, Projection], tallies: list[pl.DataFrame], most: int
) -> Encoding:
    tally = _merged(tallies) if len(tallies) > 1 else tallies[0]
    if len(tally) > most:
        say(f"the log has over {most:,} ids (features.max_ids): those seldom seen of late are scored as unseen")
    embeddable = [index for index, field in enumerate(schema.fields) if not field.pair]
    often = (pl.col("count") >= EMBEDDED_FROM) & pl.col("field").is_in(embeddable)
    tally = _kept(tally, schema, most).sort(~often, -pl.col("count"), "key")  # common ids together suit the CPU's cache
    embedded, fields = int(tally.select(often.sum()).item()), len(schema.fields)
    keys, field_of, counts, recent = (tally[name].to_numpy() for name in _TALLY)
    rows = np.arange(len(tally))
    rows[embedded:] += fields
    return Encoding(
        Encoder(schema.model_copy(update={"embedded": embedded}), Vocabulary.build(keys, rows), projections),
        np.insert(keys, embedded, np.zeros(fields, np.uint64)),
        np.insert(field_of, embedded, np.arange(fields)),
        np.insert(counts, embedded, np.bincount(field_of[embedded:], counts[embedded:], minlength=fields)),
        np.insert(recent, embedded, np.zeros(fields)),
    )


def _merged(tallies: list[pl.DataFrame]) -> pl.DataFrame:
    """Sums are taken in double precision, so that their order, which varies, leaves no trace."""
    sums = pl.col("count", "recent").cast(pl.Float64).sum().cast(pl.Float32)
    return pl.concat(tallies).lazy().group_by("key").agg(pl.col("field").first(), sums).collect(engine="streaming")


def _kept(tally: pl.DataFrame, schema: Schema, most: int, slack: int = 1) -> pl.DataFrame:
    """The first pair is the config's query and ad, if it names them, and is bounded only with all other ids."""
    for index, field in enumerate(schema.fields):
        limit = slack * _MOST_IDS_A_FOUND_PAIR
        if field.features in schema.pairs[1:] and len(tally) > limit and len(own := tally.filter(field=index)) > limit:
            tally = pl.concat([tally.filter(pl.col("field") != index), own.top_k(limit, by=["recent", "key"])])
    return tally.top_k(slack * most, by=["recent", "key"]) if len(tally) > slack * most else tally
