"""Fits the encoder to a log, and applies it to a log's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from topslot.features.encoder import SIDES, Encoder, Ids
from topslot.features.schema import Feature, Scaling, Schema
from topslot.features.text import pair_keys
from topslot.features.vocabulary import Vocabulary
from topslot.types import Arrays, Floats, Ints, Keys
from topslot_training.data.log import Log
from topslot_training.data.rows import feature_column
from topslot_training.data.spill import gather_rows
from topslot_training.runtime.progress import say

EMBEDDED_FROM = 10
"""Ids seen less often share their field's fallback embedding, and so train it."""
_COUNTED_ROWS = 1 << 19


@dataclass(frozen=True)
class Encoding:
    """A fitted encoder, and for each row of its tables the key, the field and how often the log showed it."""

    encoder: Encoder
    keys: Keys
    fields: Ints
    counts: Floats

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def fallbacks(self) -> range:
        return range(self.schema.embedded, self.schema.embedded + len(self.schema.fields))

    def tally(self) -> pl.DataFrame:
        rows = pl.DataFrame({"key": self.keys, "field": self.fields, "count": self.counts})
        return rows.filter(~pl.int_range(pl.len()).is_in(self.fallbacks))


def encode(encoder: Encoder, rows: pl.DataFrame) -> Arrays:
    """The graph's inputs for rows that `RowReader` has read."""
    schema = encoder.schema
    lists, categorical, numeric = (
        {f.name: rows[feature_column(f.name)] for f in schema.select(kind)}
        for kind in ("list", "categorical", "numeric")
    )
    keys = [column.explode().to_numpy() for column in lists.values()] + [c.to_numpy() for c in categorical.values()]
    sizes: list[Ints] = [column.list.len().to_numpy().astype(np.int64) for column in lists.values()]
    ids = Ids(np.concatenate([np.empty(0, np.uint64), *keys]), [len(part) for part in keys], sizes)
    return encoder.assemble(ids, {name: column.to_numpy() for name, column in numeric.items()})


def matrices(inputs: Arrays, rows: int) -> tuple[Ints, Floats]:
    """The ids and the numbers among the graph's inputs, each as one matrix with the context's first."""
    ids, numbers = (
        np.hstack([inputs.get(f"{side}_{kind}", np.empty((rows, 0), dtype)) for side in SIDES])
        for kind, dtype in (("ids", np.int32), ("numbers", np.float32))
    )
    return ids, numbers


def fit_encoding(log: Log, earlier: Encoding | None = None) -> Encoding:
    """With an earlier encoding, its ids and scalings stay and the log's new ids are added."""
    schema = _schema(log, earlier.schema if earlier else None)
    tally = _count_ids(log, schema)
    if earlier:
        tally = _merge([tally, earlier.tally()], log.config.features.max_ids)
    often = (pl.col("count") >= EMBEDDED_FROM) & (pl.col("field") < len(schema.fields) - bool(schema.pair))
    tally = tally.sort(~often, -pl.col("count"), "key")  # frequent ids lie together, which suits the CPU's cache
    embedded, fields = int(tally.select(often.sum()).item()), len(schema.fields)
    rows = np.arange(len(tally))
    rows[embedded:] += fields
    field_of, counts = tally["field"].to_numpy(), tally["count"].to_numpy()
    rare = np.bincount(field_of[embedded:], counts[embedded:], minlength=fields)
    return Encoding(
        Encoder(schema.model_copy(update={"embedded": embedded}), Vocabulary.build(tally["key"].to_numpy(), rows)),
        np.insert(tally["key"].to_numpy(), embedded, np.zeros(fields, np.uint64)),
        np.insert(field_of, embedded, np.arange(fields)),
        np.insert(counts, embedded, rare),
    )


def _schema(log: Log, earlier: Schema | None) -> Schema:
    columns, missing, respelled = log.config.columns, log.findings.missing, bool(log.findings.respelled)
    if earlier:  # a number's gap has an input of its own, which a warm start cannot add
        gaps = [
            f.model_copy(update={"optional": f.optional or (f.name in missing and f.kind != "numeric")})
            for f in earlier.features
        ]
        return earlier.model_copy(update={"features": gaps, "respell": earlier.respell or respelled})

    def fitted(feature: Feature) -> Feature:
        values = log.sample[feature_column(feature.name)]
        scaling = _scaling(values.to_numpy()) if feature.kind == "numeric" else None
        return feature.model_copy(update={"optional": feature.name in missing, "scaling": scaling})

    features = log.config.features
    paired = {columns.query, columns.ad} <= set(features.categorical) and columns.query != columns.ad
    pair = (columns.query, columns.ad) if paired and columns.ad not in features.context else None
    return Schema(features=list(map(fitted, features.declared())), pair=pair, respell=respelled)


def _scaling(values: Floats) -> Scaling:
    """Of a few curves from linear to logarithmic, the one that makes the values look most normal."""
    values = np.sort(values[np.isfinite(values)].clip(-1e150, 1e150))
    if not len(values) or values[0] == values[-1]:
        return Scaling(low=0, high=0, centre=0, width=1, mean=0, deviation=1)
    low, high, distinct = values[0], values[-1], np.unique(values)
    median, (lower, upper) = np.median(values), np.quantile(distinct, [0.25, 0.75])
    curves: list[tuple[Any, Any]] = [(median, (upper - lower) * stretch) for stretch in (4, 1, 0.1)]
    if low >= 0:
        curves.append((0.0, np.quantile(values[values > 0], 0.05)))
    thinned = np.append(values[:: 1 + len(values) // 5000], high)

    def likeness(curve: tuple[float, float]) -> float:
        """The normal likelihood of the transformed values, less the transform's stretching."""
        scaled = (thinned - curve[0]) / curve[1]
        return float(-np.log(np.arcsinh(scaled).std() * curve[1]) - np.log(np.hypot(scaled, 1)).mean())

    centre, width = max(((centre, max(width, 1e-150)) for centre, width in curves), key=likeness)
    scaled = np.arcsinh((values - centre) / width)
    deviation = max(scaled.std(), np.abs(scaled - scaled.mean()).max() / 8)  # a rare spike stays within 8
    return Scaling(low=low, high=high, centre=centre, width=width, mean=scaled.mean(), deviation=deviation)


def _count_ids(log: Log, schema: Schema) -> pl.DataFrame:
    """Each id's field and weighted count. Memory follows the distinct ids, up to twice the cap."""
    cap = log.config.features.max_ids
    tallies = [pl.DataFrame(schema={"key": pl.UInt64, "field": pl.Int16, "count": pl.Float32})]
    for rows in gather_rows(log.batches(), _COUNTED_ROWS):
        columns = [rows[feature_column(f.name)] for f in schema.select("list") + schema.select("categorical")]
        if schema.pair:
            columns.append(pl.Series(pair_keys(*(rows[feature_column(name)].to_numpy() for name in schema.pair))))
        for field, column in enumerate(columns):
            seen = pl.DataFrame({"key": column, "count": rows["weight"]})
            seen = seen.explode("key") if column.dtype == pl.List else seen
            tally = seen.group_by("key").agg(pl.col("count").sum())
            tallies.append(tally.select("key", pl.lit(field, pl.Int16).alias("field"), "count"))
        if sum(map(len, tallies[1:])) > max(len(tallies[0]), 1 << 20):
            tallies = [_merge(tallies, 2 * cap)]
    tally = _merge([log.group.all_gather(_merge(tallies, 2 * cap))], 2 * cap)
    if len(tally) > cap:
        say(f"the log has over {cap:,} ids (features.max_ids): the rarest are scored as unseen")
    return _most_frequent(tally, cap)


def _merge(tallies: list[pl.DataFrame], cap: int) -> pl.DataFrame:
    merged = pl.concat(tallies).group_by("key").agg(pl.col("field").first(), pl.col("count").sum())
    return _most_frequent(merged, cap)


def _most_frequent(tally: pl.DataFrame, cap: int) -> pl.DataFrame:
    return tally.top_k(cap, by=["count", "key"]) if len(tally) > cap else tally
