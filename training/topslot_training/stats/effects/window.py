"""The wide model's fit to a window of rows that fits in memory, given the posterior of all earlier rows.

Within a window all weights are fitted together, so ids that go together, such as an ad and its advertiser, share the
credit rightly. Only from one window to the next are they taken to be independent.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.stats.effects import drift
from topslot_training.stats.effects.content import ContentWeights
from topslot_training.stats.effects.design import Block, Design, Sparse
from topslot_training.stats.effects.posterior import (
    AGE,
    LEVEL,
    OWN_ROWS,
    Examples,
    Posterior,
    Structure,
    drift_of,
    familiarity,
    first_guess,
)
from topslot_training.stats.effects.solver import Fitted, Prior, VarianceSearch, fit

_MOST_CERTAINTY = 0.99  # carried into a window, so that no weight is ever beyond correction
_MOST_LEVEL_CERTAINTY = 0.99996  # its first guess is so wide that this leaves a deviation of 3%
_PINNED = 1e12  # the precision of a weight that must stay at its mean
_MOST_DRIFTING_IDS = 20_000  # of one field in one window, the commonest. Rarer ids could not show a drift anyway.
_KNOTS_A_HALF_LIFE = 6  # enough that the drift changes little within a stretch
STEPS = 14  # of conjugate gradients in a Newton step. More cost time, and later steps make up for fewer.


class RowEffects(NamedTuple):
    """What a fit says about some rows."""

    effects: Floats
    """[row, field, effect or familiarity], for the structure's fields"""
    content: Floats
    """[row], with the level"""

    def logit(self) -> Floats:
        logits: Floats = self.effects[..., 0].sum(1) + self.content
        return logits


@dataclass(frozen=True)
class _Drifting:
    """One field's drift in the design: a weight for each of its commonest ids at each knot."""

    field: str
    rows: Ints
    """Of the posterior, for each of those ids."""
    stretches: drift.Stretches
    block: Sparse
    columns: slice

    @property
    def knots(self) -> Floats:
        return self.stretches.knots


def compact(values: Ints, size: int, group: ProcessGroup = ALONE) -> tuple[Ints, Ints, Ints]:
    """Numbers the distinct `values` [row, column] of all ranks, which are below `size`.

    Returns them in order, the column of each, and `values` as indexes into them.
    """
    column_of: Ints = np.full(size, -1, np.int8 if values.shape[1] < 128 else np.int32)
    column_of[values] = np.arange(values.shape[1], dtype=column_of.dtype)
    column_of = group.all_reduce(column_of, "MAX")
    distinct, index_of = np.flatnonzero(column_of >= 0), np.empty(size, np.int32)
    index_of[distinct] = np.arange(len(distinct))
    return distinct, column_of[distinct].astype(np.int64), index_of.take(values)


class Window:
    """A design over the ids that occur in some rows, and the weights as fitted so far.

    The weights are, in order: the bags' tokens, the ids, each drift, and the content. Each rank of the `group` brings
    its own examples, and rows are counted among those. All ranks have the same weights.
    """

    def __init__(
        self, structure: Structure, before: Posterior, examples: Examples, group: ProcessGroup = ALONE
    ) -> None:
        self.structure, self.observed, self.before, self.examples = structure, examples.observed, before, examples
        self._group, self._first_seen, size = group, before.first_seen, len(before.mean)
        own_times = pl.DataFrame({"time": np.empty(0) if examples.time is None else examples.time})
        self._times = group.all_gather(own_times)["time"].to_numpy()
        self._id_fields, ids = self._id_columns()
        id_rows, id_columns, self._cells = compact(ids, size, group)
        bags = [(compact(tokens[:, None] + OWN_ROWS, size, group), sizes) for tokens, sizes in examples.bags]
        self._rows = np.concatenate([*(rows for (rows, *_), _ in bags), id_rows])
        self._bags = [
            Sparse.of(cells.ravel(), sizes, (sizes**-0.5).repeat(sizes), len(rows)) for (rows, _, cells), sizes in bags
        ]
        self._ids = slice(len(self._rows) - len(id_rows), len(self._rows))
        ones = np.ones(ids.size, np.float32)
        blocks: list[Block] = [
            *self._bags,
            Sparse.of(self._cells.ravel(), np.full(len(ids), ids.shape[1]), ones, len(id_rows)),
        ]
        self._drifts: list[_Drifting] = []
        for field in structure.half_lives if len(self._times) else ():
            self._drifts.append(self._drifting(field, ids, sum(block.size for block in blocks)))
            blocks.append(self._drifts[-1].block)
        content = structure.content.blocks(examples.numbers)
        self.design, self._content = Design(blocks + content, len(ids), group.all_reduce), Design(content, len(ids))
        self._content_columns = slice(self.design.size - self._content.size, None)
        self.groups = [*structure.fields[: len(bags)], *self._id_fields, *(drift_of(d.field) for d in self._drifts)]
        self.groups += dict.fromkeys(structure.content.groups)
        self._group_of = np.concatenate(
            [
                *(np.full(bag.size, index) for index, bag in enumerate(self._bags)),
                len(bags) + id_columns,
                *(np.full(d.block.size, self.groups.index(drift_of(d.field))) for d in self._drifts),
                np.array([self.groups.index(group) for group in structure.content.groups], np.int64),
            ]
        )
        self.weights, self._carried = self._carried_in()
        self._mean = self.weights.copy()
        self._diagonal: Floats = np.zeros(self.design.size, np.float32)
        self._information: Floats = np.empty(0, np.float32)

    def _id_columns(self) -> tuple[list[str], Ints]:
        """The examples' ids as rows of the posterior, then a column for the level and maybe one for the ad's age."""
        structure, examples = self.structure, self.examples
        fields = structure.fields[len(examples.bags) :]
        columns = [examples.ids + OWN_ROWS, np.zeros(len(examples.ids), np.int32)]
        if not (structure.aged and examples.time is not None and len(self._times)):
            return [*fields, LEVEL], np.column_stack(columns)
        ads = examples.ids[:, fields.index(structure.aged)] + OWN_ROWS
        first_seen = np.full(len(self._first_seen), np.inf)
        np.minimum.at(first_seen, ads, examples.time)
        first_seen = self._group.all_reduce(first_seen, "MIN")
        first_seen[first_seen == np.inf] = np.nan
        self._first_seen = np.fmin(self._first_seen, first_seen)
        self._first_seen[OWN_ROWS:][structure.fallbacks] = np.nan
        begun = replace(self.before, span=np.fmin(self.before.span, self._times.min()))
        columns.append(begun.age_rows(self._first_seen[ads], examples.time).astype(np.int32))
        return [*fields, LEVEL, AGE], np.column_stack(columns)

    def _drifting(self, field: str, ids: Ints, start: int) -> _Drifting:
        time, half_life = self.examples.time, self.structure.half_lives[field]
        assert time is not None
        count = int(np.clip(np.ptp(self._times) / half_life * _KNOTS_A_HALF_LIFE, 1, drift.MOST_KNOTS))
        stretches = drift.Stretches.of(self._times, count)
        rows, _, cells = compact(ids[:, [self._id_fields.index(field)]], len(self.before.mean), self._group)
        cells, knots = cells.ravel(), stretches.knots
        counts = self._group.all_reduce(np.bincount(cells, minlength=len(rows)))
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_DRIFTING_IDS])
        place = np.full(len(rows), -1)
        place[kept] = np.arange(len(kept))
        has = place[cells] >= 0
        columns, size = (place[cells] * len(knots) + stretches.at(time))[has], len(kept) * len(knots)
        block = Sparse.of(columns, has.astype(np.int64), np.ones(len(columns)), size, drift.basis(knots, half_life))
        return _Drifting(field, rows[kept], stretches, block, slice(start, start + size))

    def _carried_in(self) -> tuple[Floats, Floats]:
        """Each weight's mean and certainty before this window."""
        before = self.before
        mean, certainty = np.zeros((2, self.design.size), np.float32)
        mean[: len(self._rows)], certainty[: len(self._rows)] = before.mean[self._rows], before.certainty[self._rows]
        mean[self._content_columns], certainty[self._content_columns] = before.content, before.content_certainty
        for d in self._drifts:
            kept = drift.correlation(np.nan_to_num(d.knots[0] - before.span[1]), self.structure.half_lives[d.field])
            mean[d.columns][:: len(d.knots)] = kept * before.drift[d.rows]
            certainty[d.columns][:: len(d.knots)] = kept**2 * before.drift_certainty[d.rows]
        return mean, certainty

    def _variances(self) -> Floats:
        return np.array([self.structure.variance(group) for group in self.groups], np.float32)

    def _prior(self) -> Prior:
        at_level = self._group_of == self.groups.index(LEVEL)
        carried = np.minimum(self._carried, np.where(at_level, _MOST_LEVEL_CERTAINTY, np.float32(_MOST_CERTAINTY)))
        precision = 1 / (self._variances()[self._group_of] * (1 - carried))
        fallbacks, rows = self.structure.fallbacks, self._rows - OWN_ROWS
        precision[: len(rows)][(rows >= fallbacks.start) & (rows < fallbacks.stop)] = _PINNED
        return Prior(self._mean, precision)

    def _certainty(self) -> Floats:
        doubt = 1 - self._carried
        certainty: Floats = 1 - doubt / (1 + self._diagonal * self._variances()[self._group_of] * doubt)
        return certainty

    def fit(self, rows: int, rounds: int, tolerance: float = 0.0, steps: int = STEPS) -> Fitted:
        """Refit the weights to the first `rows` rows, going on from where they are."""
        prior = self._prior()
        found = fit(self.design.rows(0, rows), self.observed[:rows], prior, self.weights, rounds, steps, tolerance)
        self.weights, self._diagonal, self._information = found.weights, found.diagonal, found.information
        self._centre(prior)
        return found

    def update(self, rows: int, rounds: int, tolerance: float = 0.0) -> None:
        """As `fit`, but quick and rough: the rows fitted already count as an independent prior on each weight."""
        start, prior = len(self._information), Prior(self.weights, self._prior().precision + self._diagonal)
        design, observed = self.design.rows(start, rows), self.observed[start:rows]
        found = fit(design, observed, prior, self.weights, rounds, STEPS, tolerance)
        self.weights, self._diagonal = found.weights, self._diagonal + found.diagonal
        self._information = np.concatenate([self._information, found.information])

    def _centre(self, prior: Prior) -> None:
        """Move what all of a field's ids have in common into the level. Conjugate gradients are slow to do so."""
        groups, weights, level = self._group_of[self._ids], self.weights[self._ids], self.groups.index(LEVEL)
        seen = (self._diagonal[self._ids] > 0) & (groups != level)
        precision = prior.precision[self._ids] * seen
        pulls = np.bincount(groups, precision * (weights - prior.mean[self._ids]))
        shifts = pulls / (np.bincount(groups, precision) + 1e-9)
        weights -= shifts[groups] * seen
        weights[groups == level] += shifts.sum()

    def fit_variances(self, rounds: int) -> Fitted:
        """Fit all rows, and each group's prior variance with them. The variances are kept in `structure`."""
        rows, guesses = self.design.row_count, np.array(list(map(first_guess, self.groups)))
        free = (self._group_of != self.groups.index(LEVEL)) & (self._carried == 0)
        search, fitted = VarianceSearch(self.design, self._group_of, free, guesses), self.fit(rows, 4, rows * 1e-3)
        for _ in range(rounds):
            variances = search.step(fitted, self._prior(), self._variances().astype(float), STEPS)
            found = dict(zip(self.groups, variances.tolist(), strict=True))
            self.structure = replace(self.structure, variances=self.structure.variances | found)
            fitted = self.fit(rows, 1)
        return fitted

    def effects(self, start: int, stop: int) -> RowEffects:
        """What the weights, as they stand, say about these rows."""
        weights, familiar = self.weights, familiarity(self._certainty(), self.examples.time is not None)
        cells = self._cells[start:stop] + self._ids.start
        found = np.empty((stop - start, len(self._bags) + cells.shape[1], 2), np.float32)
        found[:, len(self._bags) :] = np.column_stack([weights, familiar]).take(cells, 0)
        for index, (bag, columns) in enumerate(zip(self._bags, self.design.columns, strict=False)):
            tokens = bag.rows(start, stop)
            found[:, index, 0] = tokens.times(weights[columns])
            found[:, index, 1] = tokens.squared().times(familiar[columns])
        fields = len(self.structure.fields)
        for d in self._drifts:
            found[:, self.groups.index(d.field), 0] += d.block.rows(start, stop).times(weights[d.columns])
        if AGE in self.groups and self.structure.aged:
            found[:, self.groups.index(self.structure.aged), 0] += found[:, self.groups.index(AGE), 0]
        content = self._content.rows(start, stop).times(weights[self._content_columns]) + found[:, fields, 0]
        return RowEffects(found[:, :fields], content)

    def lasting_effects(self, field: str) -> tuple[Ints, Floats]:
        """For a column of ids: each row's id as an index, and each index's effect without any drift."""
        present, _, cells = compact(self._cells[:, [self._id_fields.index(field)]], len(self._rows))
        return cells.ravel(), self.weights[self._ids][present]

    def content_weights(self) -> ContentWeights:
        return self.structure.content.served(self.weights[self._content_columns])

    def start_from(self, other: Window) -> None:
        """Take the weights of a window over the same rows, as far as it has the same ones."""
        _, mine, theirs = np.intersect1d(self._rows, other._rows, assume_unique=True, return_indices=True)
        self.weights[mine] = other.weights[theirs]
        self.weights[self._content_columns] = other.weights[other._content_columns]

    def posterior(self, field_of_row: Ints) -> Posterior:
        """After all earlier rows, and this window's as far as they have been fitted."""
        posterior = self.before.copy()
        certainty, count, fitted = self._certainty(), len(self._rows), len(self._information)
        posterior.mean[self._rows], posterior.certainty[self._rows] = self.weights[:count], certainty[:count]
        posterior.content[:], posterior.content_certainty[:] = (
            a[self._content_columns] for a in (self.weights, certainty)
        )
        fitted_times = np.empty(0) if self.examples.time is None else self.examples.time[:fitted]
        if (now := self._group.all_reduce(fitted_times.max(initial=-np.inf, keepdims=True), "MAX")[0]) == -np.inf:
            return posterior
        posterior.span[0] = np.fmin(posterior.span[0], self._times.min())
        posterior.fade(self.structure, field_of_row, now)
        posterior.first_seen[:] = np.where(self._first_seen <= now, self._first_seen, np.nan)
        for d in self._drifts:
            last, half_life = int(d.stretches.at(now)), self.structure.half_lives[d.field]
            kept, shape = drift.correlation(now - d.knots[last], half_life), (len(d.rows), len(d.knots))
            by_cell = self._group.all_reduce(d.block.rows(0, fitted).matrix.T @ self._information)
            information = by_cell.reshape(shape)[:, : last + 1]
            carried, variance = self._carried[d.columns][:: len(d.knots)], self.structure.variance(drift_of(d.field))
            known = drift.certainty_after(carried, information, d.knots[: last + 1], half_life, variance)
            posterior.drift[d.rows] = kept * d.block.cells(self.weights[d.columns]).reshape(shape)[:, last]
            posterior.drift_certainty[d.rows] = kept**2 * known
        return posterior
