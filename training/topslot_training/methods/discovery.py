"""Finds what a log's wide model should be made of: matches, pairs, drifts and each prior's variance.

All of it is done on a sample of the latest rows, so its cost does not grow with the log.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from topslot.features.scaling import Projection
from topslot.features.schema import Number, Schema
from topslot.types import Floats
from topslot_training.data.encoding import count_ids, fit_encoding
from topslot_training.data.parsed import parsed_features
from topslot_training.methods.examples import clicks_of, encoded, examples_of, field_groups
from topslot_training.methods.matching import find_matches
from topslot_training.stats.effects.content import fit_basis
from topslot_training.stats.effects.posterior import LEVEL, Examples, Posterior, Structure, drift_of
from topslot_training.stats.effects.search import LEAST_GAIN, Residuals, find_pairs, weigh_drifts
from topslot_training.stats.effects.solver import Fitted
from topslot_training.stats.effects.window import Window

_SEARCH_ROUNDS = 2  # each refits the model with what the last one found
_MOST_PAIRS, _PAIRS_A_ROUND = 16, 10  # each pair costs every candidate a look-up
_VARIANCE_ROUNDS = 3
_BINS = 6  # of a number in a pair. More follow it more closely, and leave fewer rows to each combination.
_MOST_DRIFTS = 4
_BASIS_ROWS = 50_000
_LEAST_LEVEL_DRIFT = (0.002, 2 * 86400.0)
"""The variance and half-life of the level's drift where none was seen. It lets a later rise or fall be followed."""
_LEAST_SPAN_FOR_AGES = 2 * 86400


@dataclass(frozen=True)
class Sample:
    """The latest training rows, oldest first, and what is needed to encode them."""

    rows: pl.DataFrame
    projections: Mapping[str, Projection]
    counters: list[str]
    max_ids: int

    def examples(self, schema: Schema, examination: Floats) -> tuple[Examples, range, int]:
        """Over a vocabulary of the sample's own. Its fallback rows and its size come with them."""
        tally = count_ids(schema, [self.rows], pl.lit(1.0), self.max_ids)
        encoding = fit_encoding(schema, self.projections, [tally], self.max_ids)
        examples = examples_of(encoded(encoding.encoder, self.rows), clicks_of(self.rows, examination))
        return examples, encoding.fallbacks, len(encoding.keys)


def plain_structure(
    schema: Schema, fallbacks: range, numbers: Floats, layout: list[Number], counters: list[str]
) -> Structure:
    """With first guesses for the variances, and nothing that depends on time."""
    vectors = [match for match in schema.matches if schema.feature(match[0]).form == "vector"]
    basis = fit_basis(numbers[:: -(-len(numbers) // _BASIS_ROWS)], layout, counters, vectors)
    return Structure(field_groups(schema), fallbacks, basis, {}, {})


def fresh_window(structure: Structure, examples: Examples, vocabulary_rows: int) -> Window:
    return Window(structure, Posterior.blank(vocabulary_rows, structure.content, examples.observed.level()), examples)


def with_evident_matches(schema: Schema, sample: Sample, examination: Floats) -> Schema:
    """Those between the context and the candidate that show against one rate for all, before anything is fitted.

    A match within one side might only tell good ads from bad, so it must prove itself against their effects.
    """
    observed = clicks_of(sample.rows, examination)
    residuals = Residuals(*observed.derivatives(np.full(len(sample.rows), observed.level(), np.float32)))
    found = find_matches(schema, sample.projections, sample.rows, residuals)
    across = [(a, b) for a, b in found if schema.feature(a).context != schema.feature(b).context]
    return schema.model_copy(update={"matches": across})


def top_logits(schema: Schema, sample: Sample) -> Floats:
    """Each row's logit in the top slot, by a wide model that takes the log of the position as one more number."""
    examples, fallbacks, size = sample.examples(schema, np.ones(len(sample.rows)))
    depth = np.log(sample.rows["position"].to_numpy()).astype(np.float32)
    examples = replace(examples, numbers=np.column_stack([examples.numbers, depth]))
    layout = [*schema.numbers, Number(("",), False, "match")]
    structure = plain_structure(schema, fallbacks, examples.numbers, layout, [])
    window = fresh_window(replace(structure, variances={"match:": 1.0}), examples, size)
    window.fit_variances(_VARIANCE_ROUNDS)
    logits: Floats = window.effects(0, len(depth)).logit() - window.content_weights().slopes[-1] * depth
    return logits


def discover(schema: Schema, sample: Sample, examination: Floats, ad: str | None) -> tuple[Schema, Structure]:
    """`examination` is that of each of the sample's rows. The structure's fallbacks are still the sample's."""
    variances: dict[str, float] = {}
    for searches_left in reversed(range(_SEARCH_ROUNDS + 1)):
        examples, fallbacks, size = sample.examples(schema, examination)
        structure = plain_structure(schema, fallbacks, examples.numbers, schema.numbers, sample.counters)
        window = fresh_window(replace(structure, variances=variances), examples, size)
        fitted = window.fit_variances(_VARIANCE_ROUNDS)
        variances = window.structure.variances
        grown = _grown(schema, sample, Residuals(fitted.gradient, fitted.information)) if searches_left else schema
        if grown == schema:
            break
        schema = grown
    return schema, with_time(schema, window, fitted, ad)


def _grown(schema: Schema, sample: Sample, residuals: Residuals) -> Schema:
    if matches := find_matches(schema, sample.projections, sample.rows, residuals):
        return schema.model_copy(update={"matches": schema.matches + matches})  # a pair might only stand in for one
    features = [f for f in schema.features if f.form in ("id", "number") and f.name not in sample.counters]
    parsed = parsed_features(features, sample.rows)
    bins = {f.name: _bins(parsed[f.name].values) for f in features if f.form == "number"}
    combinable = {name: values.hashes(bins.get(name)) for name, values in parsed.items()}
    most = min(_PAIRS_A_ROUND, _MOST_PAIRS - len(schema.pairs))
    pairs = schema.pairs + find_pairs(combinable, {n: parsed[n].hashes() for n in bins}, residuals, schema.pairs, most)
    used = {name: bins[name].tolist() for pair in pairs for name in pair if name in bins and len(pair) > 1}
    return schema.model_copy(update={"pairs": pairs, "bins": used})


def _bins(values: Floats) -> Floats:
    """With about equally many rows in each, or one for each value where there are few."""
    given = values[:: 1 + len(values) // _BASIS_ROWS]
    distinct = np.unique(given := given[np.isfinite(given)])
    if len(distinct) <= 2 * _BINS:
        return distinct[:-1]
    return np.unique(np.quantile(given, np.arange(1, _BINS) / _BINS, method="lower"))


def with_time(schema: Schema, window: Window, fitted: Fitted, ad: str | None) -> Structure:
    """The structure of a window that was fitted without time, plus the drifts that its residuals show and ads' ages."""
    structure, time = window.structure, window.examples.time
    if time is None or not np.ptp(time):
        return structure
    groups = {
        field.name: group
        for field, group in zip(schema.fields, structure.fields, strict=True)
        if not (field.bag or field.pair)
    }
    evidence = weigh_drifts(window, fitted, time, list(groups.values()))
    clear = [
        field
        for field in sorted(evidence, key=lambda field: -evidence[field].gain)
        if evidence[field].gain > LEAST_GAIN
    ]
    drifts = {field: (evidence[field].variance, evidence[field].half_life) for field in clear[:_MOST_DRIFTS]}
    aged = groups.get(ad or "") if np.ptp(time) >= _LEAST_SPAN_FOR_AGES else None
    if drifts or aged:
        variances = structure.variances | {drift_of(field): variance for field, (variance, _) in drifts.items()}
        half_lives = {field: half_life for field, (_, half_life) in drifts.items()}
        timed = Window(
            replace(structure, variances=variances, half_lives=half_lives, aged=aged), window.before, window.examples
        )
        timed.start_from(window)
        timed.fit_variances(_VARIANCE_ROUNDS if drifts else 1)
        structure = timed.structure
    least_variance, half_life = _LEAST_LEVEL_DRIFT
    level_variance = max(least_variance, structure.variances.get(drift_of(LEVEL), 0))
    return replace(
        structure,
        variances=structure.variances | {drift_of(LEVEL): level_variance},
        half_lives={LEVEL: half_life} | structure.half_lives,
    )
