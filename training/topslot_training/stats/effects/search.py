"""Finds the terms that a fitted wide model lacks, from its residuals and without fitting anything.

A candidate is scored by its *gain*: the log-likelihood that its weights, learned on the older half of the rows, would
add on the newer half, and the reverse. What holds only within one request or one hour therefore earns nothing.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from topslot.features.text import mixed, pair_keys, salt_of
from topslot.types import Floats, Ints, Keys
from topslot_training.stats.effects import drift
from topslot_training.stats.effects.design import Block, Dense
from topslot_training.stats.effects.posterior import LEVEL
from topslot_training.stats.effects.solver import Fitted
from topslot_training.stats.effects.window import Window

LEAST_GAIN = 6.0  # in nats. Among a thousand useless candidates, about one in ten logs has one that reaches it.
_ID_VARIANCES = np.array([0.01, 0.05, 0.25, 1.2])
_NUMBER_VARIANCES = np.geomspace(1e-4, 0.3, 6)
_SHORTLIST = 24  # pairs that are scored again after each choice, as one may have stood in for another
_LONGEST_COMBINATION = 4
_TWINS = 1.03  # two combinations are one if together they make no more cells than this many times either's
_WORK = 60_000_000  # rows times candidate pairs, which bounds the first scan at about two seconds
_FEWEST_ROWS = 20_000
_MOST_FIELDS = 80
_SLOT_BITS = 22  # combinations are told apart by a hash of this many bits; a few collisions only blur a gain
_DRIFT_IDS = 1000  # the best-known ids of a field, which hold nearly all the evidence of its drift
_DRIFT_KNOTS = 16


def sums_by(cell: Ints, values: Floats, cells: int) -> Floats:
    return np.asarray(np.bincount(cell, values, cells), np.float64)


class Residuals(NamedTuple):
    """[row], oldest first: the log-likelihood's gradient and information at the fitted logits."""

    gradient: Floats
    information: Floats

    def gain(self, block: Block) -> float:
        """Of some columns, taken to be uncorrelated."""
        half = len(self.gradient) // 2
        sums = []
        for start, stop in ((0, half), (half, len(self.gradient))):
            rows = block.rows(start, stop)
            sums += [rows.back(self.gradient[start:stop]), rows.squared().back(self.information[start:stop])]
        return _gain(np.array(sums), _NUMBER_VARIANCES)[0]

    def gain_of_numbers(self, columns: Floats) -> float:
        """Of columns [column, row] that may be correlated."""
        centred = columns - (columns @ self.information / self.information.sum())[:, None]
        variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
        kept = variances > max(1e-3 * variances.max(), 1e-12)
        return self.gain(Dense((axes[:, kept] / np.sqrt(variances[kept])).T @ centred))


def _gain(sums: Floats, variances: Floats) -> tuple[float, float]:
    """The best gain, and the prior variance that gives it. `sums` is each half's gradient and information by weight."""

    def predicted(gradient: Floats, information: Floats, other_gradient: Floats, other_information: Floats) -> Floats:
        weights = gradient / (information + 1 / variances[:, None])
        found: Floats = weights @ other_gradient - weights**2 @ other_information / 2
        return found

    gains = predicted(*sums) + predicted(*sums[2:], *sums[:2])
    return float(gains.max()), float(variances[gains.argmax()])


type Combination = tuple[str, ...]
type Columns = Mapping[str, Keys]


class _Combinations:
    """Scores combinations of columns of hashes against residuals, on every `step`-th row."""

    def __init__(self, combinable: Columns, alone: Columns, residuals: Residuals, step: int = 1) -> None:
        self._combinable, self._alone = (
            {name: mixed(values[::step], salt_of(name)) for name, values in columns.items()}
            for columns in (combinable, alone)
        )
        self._gradient, self._information = (values[::step].astype(float) for values in residuals)
        self._rows, self._slots = np.arange(len(self._gradient), dtype=np.int32), np.empty(1 << _SLOT_BITS, np.int32)

    def _cells(self, *combinations: Combination) -> Ints:
        """For each row, one of the rows that have the same values in all of these."""
        columns = [(self._combinable if len(names) > 1 else self._alone)[n] for names in combinations for n in names]
        keys = reduce(pair_keys, columns)
        slots = (keys >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        self._slots[slots] = self._rows
        return self._slots[slots].astype(np.int64)

    def _sums(self, cells: Ints) -> list[Floats]:
        halves = slice(len(cells) // 2), slice(len(cells) // 2, None)
        return [sums_by(cells[h], v[h], len(cells)) for h in halves for v in (self._gradient, self._information)]

    def gain(self, names: Combination) -> tuple[float, float]:
        sums = self._sums(self._cells(names))
        in_both = np.flatnonzero(sums[1] * sums[3])
        return _gain(np.array([values[in_both] for values in sums]), _ID_VARIANCES)

    def is_twin(self, names: Combination, other: Combination) -> bool:
        """Whether both split the rows alike, as a user and an item do with or without the user's city."""
        first, second, both = (np.sum(self._cells(*c) == self._rows) for c in ([names], [other], [names, other]))
        return bool(both <= _TWINS * min(first, second))

    def take(self, names: Combination, variance: float) -> None:
        """Remove from the residuals what this combination explains."""
        cells = self._cells(names)
        sums = self._sums(cells)
        effects = (sums[0] + sums[2]) / (sums[1] + sums[3] + 1 / variance)
        self._gradient -= self._information * effects[cells]


def find_pairs(
    columns: Columns,
    alone: Columns,
    residuals: Residuals,
    known: Sequence[Combination],
    most: int,
) -> list[Combination]:
    """Combinations of columns of hashes that deserve effects of their own, the best first.

    As in CatBoost, the search is greedy: all pairs of the `columns` are tried, and whatever is chosen may grow by
    one column. Those in `alone` are tried by themselves.
    """
    combinable = list(columns)[:_MOST_FIELDS]

    def grown(chosen: Combination) -> list[Combination]:
        fits = len(chosen) < _LONGEST_COMBINATION and set(chosen) <= set(combinable)
        return [
            tuple(c for c in combinable if c in (*chosen, more)) for more in combinable if fits and more not in chosen
        ]

    tried = [*zip(alone), *combinations(combinable, 2), *(larger for chosen in known for larger in grown(chosen))]
    candidates = [c for c in dict.fromkeys(tried) if set(c) not in map(set, known)]
    scorer, least_gain = _Combinations(columns, alone, residuals), LEAST_GAIN + np.log1p(len(candidates)) / 2
    step = max(1, len(residuals.gradient) // max(_FEWEST_ROWS, _WORK // max(len(candidates), 1)))
    thinned = _Combinations(columns, alone, residuals, step) if step > 1 else scorer
    scores = {candidate: thinned.gain(candidate) for candidate in candidates}
    found: list[Combination] = []

    def above(least: float) -> list[Combination]:
        return [c for c in sorted(scores, key=scores.__getitem__, reverse=True)[:_SHORTLIST] if scores[c][0] > least]

    shortlist = above(0 if step > 1 else least_gain)
    while shortlist and len(found) < most:
        scores = {candidate: scorer.gain(candidate) for candidate in shortlist}
        shortlist = above(least_gain)
        while shortlist and any(scorer.is_twin(shortlist[0], chosen) for chosen in (*known, *found)):
            shortlist.pop(0)
        if shortlist:
            found.append(best := shortlist.pop(0))
            scorer.take(best, scores[best][1])
            shortlist = list(dict.fromkeys(shortlist + grown(best)))
    return found


def weigh_drifts(window: Window, fitted: Fitted, time: Floats, fields: Sequence[str]) -> dict[str, drift.DriftEvidence]:
    """How the level and each of some columns of ids drift, in a window that was fitted without drifts."""
    stretches = drift.Stretches.of(time, _DRIFT_KNOTS)
    stretch, knots = stretches.at(time), stretches.knots
    found = {}
    for field in [LEVEL, *fields] if len(knots) > 2 else ():
        cells, lasting = window.lasting_effects(field)
        gradient, information = (
            sums_by(cells * len(knots) + stretch, values, len(lasting) * len(knots)).reshape(-1, len(knots))
            for values in (fitted.gradient, fitted.information)
        )
        best = np.argsort(-information.sum(1))[:_DRIFT_IDS]
        estimates = (field != LEVEL) * lasting[best, None] + gradient[best] / np.maximum(information[best], 1e-9)
        found[field] = drift.weigh_drift(estimates, information[best], knots, window.structure.variance(field))
    return found
