"""Logistic regression with normal priors, by Newton steps that conjugate gradients solve.

The probability of a row is `seen * sigmoid(offset + design @ weights)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from topslot.types import Floats, Ints
from topslot_training.runtime.randomness import stream

_PRIOR_VARIANCE = 0.1
_FEW_WEIGHTS = 100


@dataclass(frozen=True)
class Observations:
    label: Floats
    weight: Floats
    seen: Floats | float = 1.0
    offset: Floats | float = 0.0

    @classmethod
    def join(cls, parts: Sequence["Observations"]) -> "Observations":
        """The parts must have arrays throughout."""
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def loss(self, logit: Floats) -> float:
        chance = (self.seen * expit(self.offset + logit)).clip(1e-7, 1 - 1e-6)
        each = self.label * np.log(chance) + (1 - self.label) * np.log1p(-chance)
        return -float(np.sum(self.weight * each, dtype=np.float64))

    def slopes(self, logit: Floats) -> tuple[Floats, Floats]:
        """The log likelihood's gradient and information, by row, with respect to the logit."""
        appeal = expit(self.offset + logit)
        chance = self.seen * appeal
        factor = (1 - appeal) / np.maximum(1 - chance, 1e-3)
        gradient, information = (
            self.weight * (self.label - chance) * factor,
            self.weight * chance * (1 - appeal) * factor,
        )
        return gradient.astype(np.float32), information.astype(np.float32)


class Design:
    """One weight for each id that occurs in `ids` [row, field], then one for each column of `numbers`."""

    def __init__(self, ids: Ints, numbers: Floats | None = None) -> None:
        occurs = np.zeros(int(ids.max(initial=0)) + 1, np.bool_)
        occurs[ids] = True
        self.ids = np.flatnonzero(occurs)
        columns = (occurs.cumsum(dtype=np.int32) - 1)[ids]
        self.fields = np.zeros(len(self.ids), np.int64)
        self.fields[columns] = np.arange(ids.shape[1])
        starts = np.arange(len(ids) + 1, dtype=np.int32) * ids.shape[1]
        self._ones = sparse.csr_array(
            (np.ones(ids.size, np.float32), columns.ravel(), starts), (len(ids), len(self.ids))
        )
        self._numbers = np.zeros((len(ids), 0), np.float32) if numbers is None else numbers.astype(np.float32)
        self.size = len(self.ids) + self._numbers.shape[1]

    @cached_property
    def _squares(self) -> Floats:
        return self._numbers**2

    def times(self, weights: Floats) -> Floats:
        logits: Floats = self._ones @ weights[: len(self.ids)]
        return logits + self._numbers @ weights[len(self.ids) :] if self._numbers.size else logits

    def back(self, by_row: Floats, squared: bool = False) -> Floats:
        return np.concatenate([self._ones.T @ by_row, by_row @ (self._squares if squared else self._numbers)])

    def solve(
        self, information: Floats, prior: Floats, target: Floats, steps: int, start: Floats | None = None
    ) -> Floats:
        shape, diagonal = (self.size, self.size), self.back(information, squared=True) + prior
        hessian = LinearOperator(shape, lambda v: self.back(information * self.times(v)) + prior * v, dtype=np.float32)
        scaling = LinearOperator(shape, lambda v: v / diagonal, dtype=np.float32)
        solution: Floats = cg(hessian, target, start, maxiter=steps, M=scaling, rtol=1e-3)[0]
        return solution


def fit(
    design: Design, rows: Observations, prior: Floats, start: Floats | None = None, rounds: int = 2, steps: int = 12
) -> tuple[Floats, Floats]:
    """The most probable weights under zero-mean priors of these precisions, and each row's information."""
    weights = np.zeros(design.size, np.float32) if start is None else start
    prior, logit = prior.astype(np.float32), design.times(weights)
    for _ in range(rounds):
        gradient, information = rows.slopes(logit)
        step = design.solve(information, prior, design.back(gradient) - prior * weights, steps)
        change, before = design.times(step), rows.loss(logit) + prior @ weights**2 / 2
        for length in (1, 0.5, 0.2, 0.05, 0.005):
            if rows.loss(logit + length * change) + prior @ (weights + length * step) ** 2 / 2 <= before:
                weights, logit = weights + length * step, logit + length * change
                break
    return weights, rows.slopes(logit)[1]


def fit_with_variances(
    design: Design, rows: Observations, groups: Ints, fixed: dict[int, float], rounds: int = 6
) -> tuple[Floats, Floats]:
    """Weights, and the prior variance of each group of them that makes the rows most likely.

    The design's last column must be the intercept.

    This is MacKay's rule: a group's variance is its sum of squares over the number of its weights
    that the data determines. That number is a trace, estimated from one vector of random signs.
    """
    sizes = np.bincount(groups, minlength=max(fixed, default=0) + 1)
    variances = np.full(len(sizes), _PRIOR_VARIANCE)
    signs = stream("signs").choice(np.array([-1, 1], np.float32), len(rows.label))
    weights = echo = None
    for done in range(rounds + 1):
        variances[list(fixed)] = list(fixed.values())
        prior = (1 / variances[groups]).astype(np.float32)
        weights, information = fit(design, rows, prior, weights, rounds=1 if done else 3, steps=16)
        for field in np.unique(design.fields):  # conjugate gradients are slow to move a common level
            members = np.flatnonzero(design.fields == field)
            weights[-1] += (level := weights[members].mean())
            weights[members] -= level
        if done < rounds:
            noise = design.back(signs * np.sqrt(information))
            echo = design.solve(information, prior, noise, 16, echo)
            own = design.back(information, squared=True)
            alone = np.bincount(groups, own / (own + prior), len(sizes))
            determined = np.where(
                sizes < _FEW_WEIGHTS, alone, np.bincount(groups, echo * noise, len(sizes)).clip(0.2 * alone, alone)
            )
            variances = (np.bincount(groups, weights**2, len(sizes)) + _PRIOR_VARIANCE) / (determined + 1)
    assert weights is not None
    return weights, variances
