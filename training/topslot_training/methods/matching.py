"""Finds which features match one another: a history and an id, two texts, or two vectors."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import polars as pl

from topslot.features.matches import compare, overlap
from topslot.features.scaling import Projection
from topslot.features.schema import Schema
from topslot_training.data.parsed import parsed_features
from topslot_training.stats.effects.design import Products
from topslot_training.stats.effects.search import LEAST_GAIN, Residuals

_TRIAL_ROWS = 5000  # two features with no shared value in this many rows are not looked at further
_SCORED_ROWS = 100_000
_MOST_MATCHES = 16  # each costs every request a comparison


def find_matches(
    schema: Schema, projections: Mapping[str, Projection], rows: pl.DataFrame, residuals: Residuals
) -> list[tuple[str, str]]:
    """Those that the schema lacks and the residuals call for, the best first."""
    candidates = [match for match in _candidates(schema, rows.tail(_TRIAL_ROWS)) if match not in schema.matches]
    step = -(-len(rows) // _SCORED_ROWS)
    residuals = Residuals(*(np.ascontiguousarray(values[::step]) for values in residuals))
    names = {name for match in candidates for name in match}
    parsed = parsed_features(map(schema.feature, names), rows.gather_every(step)) if names else {}

    def gain(match: tuple[str, str]) -> float:
        numbers = residuals.gain_of_numbers(compare(match, parsed, projections)) if schema.match_width(match) else 0.0
        if match[0] not in projections:
            return numbers
        left, right = (projections[name](parsed[name].values)[:-1] for name in match)
        return max(numbers, residuals.gain(Products(left, right)))

    gains = {match: gain(match) for match in candidates}
    found = [match for match in sorted(gains, key=gains.__getitem__, reverse=True) if gains[match] > LEAST_GAIN]
    return found[: _MOST_MATCHES - len(schema.matches)]


def _candidates(schema: Schema, rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
    """Bags come first, and the context's before the candidate's, as `overlap` is quickest that way round."""
    bags, ids, vectors = (schema.of_form(form, True) + schema.of_form(form, False) for form in ("bag", "id", "vector"))
    yield from ((first.name, second.name) for first, second in combinations(vectors, 2))
    parsed = parsed_features(bags + ids, rows) if bags else {}
    for index, first in enumerate(bags):
        for second in bags[index + 1 :] + ids:
            if overlap(parsed[first.name], parsed[second.name])[0].any():
                yield first.name, second.name
