"""Finds the terms that a fitted wide model lacks, from its residuals and without fitting anything.

A candidate is scored by its *gain*: the log-likelihood that its weights, learned on the older half of the rows, would
add on the newer half, and the reverse. What holds only within one request or one hour therefore earns nothing.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from topslot.types import Floats, Ints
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


class _Combinations:
    """Scores combinations of columns of ids against residuals."""

    def __init__(self, ids: Ints, residuals: Residuals) -> None:
        self._columns, self._rows = np.ascontiguousarray(ids.T, np.uint64), np.arange(len(ids), dtype=np.int32)
        self._gradient, self._information = (values.astype(float) for values in residuals)
        self._slots, self._half = np.empty(1 << _SLOT_BITS, np.int32), len(ids) // 2

    def _cells(self, columns: Sequence[int]) -> Ints:
        """For each row, one of the rows that have the same values."""
        keys = np.zeros(len(self._rows), np.uint64)
        for column in columns:
            keys += self._columns[column]
            keys *= np.uint64(0x9E3779B97F4A7C15)
        slots = (keys >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
        self._slots[slots] = self._rows
        return self._slots[slots].astype(np.int64)

    def _sums(self, cells: Ints) -> list[Floats]:
        halves = slice(self._half), slice(self._half, None)
        return [sums_by(cells[h], v[h], len(cells)) for h in halves for v in (self._gradient, self._information)]

    def gain(self, columns: Sequence[int]) -> tuple[float, float]:
        sums = self._sums(self._cells(columns))
        in_both = np.flatnonzero(sums[1] * sums[3])
        return _gain(np.array([values[in_both] for values in sums]), _ID_VARIANCES)

    def take(self, columns: Sequence[int], variance: float) -> None:
        """Remove from the residuals what this combination explains."""
        cells = self._cells(columns)
        sums = self._sums(cells)
        effects = (sums[0] + sums[2]) / (sums[1] + sums[3] + 1 / variance)
        self._gradient -= self._information * effects[cells]


def find_pairs(
    ids: Ints, residuals: Residuals, known: Sequence[tuple[int, ...]], most: int, least_gain: float
) -> list[tuple[int, ...]]:
    """Combinations of the columns of `ids` [row, column] that deserve effects of their own, the best first.

    As in CatBoost, the search is greedy: all pairs are tried, and whatever is chosen may grow by one column.
    """
    columns = range(min(ids.shape[1], _MOST_FIELDS))

    def grown(chosen: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [tuple(sorted((*chosen, c))) for c in columns if c not in chosen and len(chosen) < _LONGEST_COMBINATION]

    candidates = sorted({*combinations(columns, 2), *(c for chosen in known for c in grown(chosen))} - set(known))
    step = max(1, len(ids) // max(_FEWEST_ROWS, _WORK // max(len(candidates), 1)))
    thinned = _Combinations(ids[::step], Residuals(*(values[::step] for values in residuals)))
    gains = {candidate: thinned.gain(candidate)[0] for candidate in candidates}
    scorer = _Combinations(ids, residuals)
    found: list[tuple[int, ...]] = []
    shortlist = [c for c in sorted(gains, key=gains.__getitem__, reverse=True)[:_SHORTLIST] if gains[c] > 0]
    while shortlist and len(found) < most:
        scores = {candidate: scorer.gain(candidate) for candidate in shortlist}
        ranked = [c for c in sorted(scores, key=scores.__getitem__, reverse=True) if scores[c][0] > least_gain]
        if not ranked:
            break
        found.append(best := ranked[0])
        scorer.take(best, scores[best][1])
        shortlist = [c for c in dict.fromkeys(ranked[:_SHORTLIST] + grown(best)) if c not in (*found, *known)]
    return found


def weigh_drifts(window: Window, fitted: Fitted, time: Floats, fields: Sequence[str]) -> dict[str, drift.DriftEvidence]:
    """How the level and each of some columns of ids drift, in a window that was fitted without drifts."""
    stretch, knots = drift.Stretches.of(time, _DRIFT_KNOTS)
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
