"""From a log to what every method is given: its encoder, its curve and the wide model's structure."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.curve import Curve
from topslot.features.scaling import Projection
from topslot.features.schema import Schema
from topslot.types import Floats, Ints
from topslot_training.config import Config
from topslot_training.data.encoded import with_inputs
from topslot_training.data.encoding import Encoding, count_ids, fit_encoding
from topslot_training.data.log import Log
from topslot_training.data.scalings import draft_schema, grown_schema
from topslot_training.methods.counters import find_counters
from topslot_training.methods.discovery import Sample, discover, top_logits, with_evident_matches
from topslot_training.methods.examples import encoded
from topslot_training.methods.state import History, OutcomePrior, WarmStartState
from topslot_training.model.bypass import Bypass, observed_ctrs
from topslot_training.runtime.progress import say
from topslot_training.stats.curve.choice import choose_curve
from topslot_training.stats.curve.evidence import Evidence, collect_evidence
from topslot_training.stats.curve.from_features import evidence_from_features, unconfounded
from topslot_training.stats.effects.posterior import Structure

_RECENT_SECONDS = 7 * 86400  # the half-life of an id's claim to a place in a full vocabulary
_RECENT_SHARE = 0.25  # of a shorter history, or of one without times


@dataclass(frozen=True)
class Prepared:
    """A log, and all that is known of it before a method runs."""

    log: Log
    encoding: Encoding
    curve: Curve
    structure: Structure
    counters: list[str]
    history: History
    """With this log."""
    evidence_before_replay: Evidence
    earlier: WarmStartState | None
    """What is known from rows before this log's, in a warm start that goes on from it."""
    outcome_prior: OutcomePrior | None

    @property
    def config(self) -> Config:
        return self.log.config

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    @property
    def observed_ctrs(self) -> Floats:
        padding = (0, len(self.curve.positions) - len(self.log.views))
        return observed_ctrs(np.pad(self.log.clicks, padding), np.pad(self.log.views, padding))

    def encoded(self, rows: pl.DataFrame, bypass: Bypass) -> pl.DataFrame:
        """Rows of the log with the graph's inputs, each at its logged position."""
        segments = segments_of(self.curve, rows) if len(bypass.table) > 1 else 0
        position_ctr = bypass.table[segments, rows["position"].to_numpy().clip(max=bypass.table.shape[1]) - 1]
        return with_inputs(encoded(self.encoding.encoder, rows), {"position_ctr": position_ctr})

    def unlearned(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without the replayed rows, if the network goes on from one that has learned them."""
        return rows.filter(~pl.col("replayed")) if self.earlier else rows


def segments_of(curve: Curve, rows: pl.DataFrame) -> Ints:
    """Each row's line in `Curve.table`."""
    if not curve.segments:
        return np.zeros(len(rows), np.int64)
    lines = {name: line for line, name in enumerate(curve.segments, 1)}
    return rows["segment"].replace_strict(lines, default=0, return_dtype=pl.Int64).to_numpy()


def examination_table(curve: Curve) -> Floats:
    """[segment, slot], with the overall curve in the slots that a segment lacks."""
    table = curve.matrix()
    return np.where(np.isnan(table), table[0], table)


def examination_of(curve: Curve, rows: pl.DataFrame) -> Floats:
    return np.asarray(examination_table(curve)[segments_of(curve, rows), rows["position"].to_numpy() - 1])


def rough_examination(log: Log) -> Floats:
    """[slot], from the raw click rates. It is too steep where good ads get good slots."""
    ctrs = observed_ctrs(log.clicks, log.views)
    ratios: Floats = (ctrs / ctrs[log.views.argmax()]).clip(0.02, 1)
    return ratios


class Search:
    """The latest rows, and what a first look at them finds. Each part is slow, so it is worked out on first use."""

    def __init__(self, log: Log) -> None:
        self._log = log

    @cached_property
    def _draft(self) -> tuple[Schema, dict[str, Projection]]:
        return draft_schema(self._log)

    @cached_property
    def sample(self) -> Sample:
        (schema, projections), rows = self._draft, self._log.latest(self._log.sizes.search)
        return Sample(rows, projections, find_counters(schema, rows), self._log.config.features.max_ids)

    @cached_property
    def schema(self) -> Schema:
        """With the matches that are evident."""
        examination = rough_examination(self._log)[self.sample.rows["position"].to_numpy() - 1]
        return with_evident_matches(self._draft[0], self.sample, examination)

    @cached_property
    def top_logits(self) -> Floats:
        """Of the sample's rows."""
        return top_logits(self.schema, self.sample)


class Measured(NamedTuple):
    """A curve, and the evidence that this log gave for it."""

    curve: Curve
    evidence: Evidence


def measure_curve(log: Log, search: Search | None = None, before: Evidence | None = None) -> Measured:
    """`search` is for a caller that will use it too, and `before` is the evidence of earlier rows."""
    own, search = collect_evidence(log), search or Search(log)
    may_match = any(feature.form in ("bag", "vector") for feature in log.source.features)
    if may_match and log.config.columns.ad and len(log.views) > 1 and search.schema.matches:
        own = unconfounded(own, log, search.sample.rows, search.top_logits)
    evidence = before + own if before else own

    def from_features() -> Evidence:
        return evidence_from_features(search.sample.rows, search.top_logits, evidence.segments)

    return Measured(choose_curve(log, evidence, from_features), own)


def prepare(log: Log, history: History, earlier: WarmStartState | None = None) -> Prepared:
    """In a warm start the log has the replayed rows too, and `history` counts them once."""
    earlier = None if earlier is None or earlier.is_outgrown_by(history) else earlier
    before, search = earlier.evidence if earlier else Evidence(), Search(log)
    curve, own = measure_curve(log, search, before)
    shown = ", ".join(f"{point.examination:.2f}" for point in curve.positions[:8])
    say(f"position curve: {shown}{', ...' * (len(curve.positions) > 8)}. {curve.note}")
    if earlier:
        schema, structure = grown_schema(earlier.encoding.schema, log), earlier.structure
        projections, counters = earlier.encoding.encoder.projections, earlier.counters
    else:
        examination = examination_of(curve, search.sample.rows)
        schema, structure = discover(search.schema, search.sample, examination, log.config.columns.ad)
        projections, counters = search.sample.projections, search.sample.counters
    del search  # its rows take much memory
    encoding = fit_encoding(schema, projections, _tallies(log, schema, history, earlier), log.config.features.max_ids)
    retired = max(0.0, 1 - log.sizes.replay / log.rows)  # the share of this log's rows that the next run will not see
    structure = replace(structure, fallbacks=encoding.fallbacks)
    outcome_prior = None
    if earlier and earlier.outcome_prior:
        outcome_prior = earlier.outcome_prior.moved(encoding.rows_of(earlier.encoding), len(encoding.keys))
    return Prepared(log, encoding, curve, structure, counters, history, before + own * retired, earlier, outcome_prior)


def _tallies(log: Log, schema: Schema, history: History, earlier: WarmStartState | None) -> list[pl.DataFrame]:
    """The ids of the log's rows and, in a warm start, the earlier ones, whose recent counts have faded since."""
    before = earlier.history if earlier else History()
    recency, half_lives = pl.lit(1.0), (history.rows - before.rows) / history.rows / _RECENT_SHARE
    if history.span and (length := history.span[1] - history.span[0]):
        half_life = min(_RECENT_SECONDS, _RECENT_SHARE * length)
        recency = 2 ** ((pl.col("time") - history.span[1]) / half_life)
        half_lives = (history.span[1] - (before.span or history.span)[1]) / half_life
    frames = (rows.filter(~pl.col("replayed")) for rows in log.batches()) if earlier else log.batches()
    own = count_ids(schema, frames, recency, log.config.features.max_ids, log.group)
    return [own, earlier.encoding.tally(0.5**half_lives)] if earlier else [own]
