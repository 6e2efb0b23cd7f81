"""The most probable weights of a regression under normal priors, and the priors' most likely variances.

Newton steps are solved by conjugate gradients, so time and memory follow the design's entries.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from topslot.types import Bools, Floats, Ints
from topslot_training.runtime.randomness import stream
from topslot_training.stats.effects.design import Design
from topslot_training.stats.effects.likelihood import Binomial

_STEP_LENGTHS = (1, 0.5, 0.2, 0.05, 0.005)
_FEW_WEIGHTS = 100  # below this, a random estimate of a group's trace is noisier than ignoring correlations
_HYPERPRIOR = 0.5  # a variance's first guess counts as this many weights: it steadies groups of two or three
_LARGEST_CHANGE = 4.0  # in a variance in one round. More converges sooner, but correlated fields then overshoot.


class Prior(NamedTuple):
    """[weight]"""

    mean: Floats
    precision: Floats

    def penalty(self, weights: Floats) -> float:
        return float(np.sum(self.precision * (weights - self.mean) ** 2, dtype=np.float64)) / 2


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`."""

    weights: Floats
    gradient: Floats
    """[row], of the log-likelihood"""
    information: Floats
    """[row]"""
    diagonal: Floats
    """[weight]: the rows' information about each weight, were the others known."""


def solve(
    design: Design,
    information: Floats,
    diagonal: Floats,
    precision: Floats,
    target: Floats,
    steps: int,
    start: Floats | None = None,
) -> Floats:
    """x in (X' diag(information) X + diag(precision)) x = target, as nearly as `steps` steps reach."""
    shape, scale = (design.size, design.size), 1 / (diagonal + precision)
    hessian = LinearOperator(shape, lambda v: design.curvature(information, v) + precision * v, dtype=np.float32)
    preconditioner = LinearOperator(shape, lambda v: v * scale, dtype=np.float32)
    solution: Floats = cg(hessian, target, start, maxiter=steps, M=preconditioner, rtol=1e-4)[0]
    return solution


def fit(
    design: Design, observed: Binomial, prior: Prior, start: Floats, rounds: int, steps: int, tolerance: float = 0.0
) -> Fitted:
    """At most `rounds` Newton steps from `start`, or until one gains less than `tolerance` in log-probability.

    A step is shortened until it gains, so no data can make the weights diverge.
    """

    def objective_at(weights: Floats, logit: Floats) -> float:
        return float(design.all_reduce(np.array([observed.loss(logit)]))[0]) + prior.penalty(weights)

    weights, logit = start, design.times(start)
    objective = objective_at(weights, logit)
    for _ in range(rounds):
        gradient, information = observed.derivatives(logit)
        diagonal = design.diagonal(information)
        target = design.back(gradient) - prior.precision * (weights - prior.mean)
        step = solve(design, information, diagonal, prior.precision, target, steps)
        change, before = design.times(step), objective
        for length in _STEP_LENGTHS:
            if (found := objective_at(weights + length * step, logit + length * change)) <= before:
                weights, logit, objective = weights + length * step, logit + length * change, found
                break
        if before - objective <= tolerance:
            break
    return Fitted(weights, *observed.derivatives(logit), diagonal)


class VarianceSearch:
    """Moves each group's prior variance towards the one that makes the rows most likely, by Fisher scoring.

    At the optimum a variance is the group's sum of squares over the number of its weights that the data determines
    (MacKay 1992). That number is a trace, estimated from one vector of random signs (Hutchinson 1990).
    """

    def __init__(self, design: Design, groups: Ints, free: Bools, guesses: Floats) -> None:
        """`groups` [weight] names each weight's group. Only the `free` weights count; `guesses` is [group]."""
        self._design, self._groups, self._free, self._guesses = design, groups, free, guesses
        self._signs = stream("signs").choice(np.array([-1, 1], np.float32), design.row_count)
        self._echo: Floats | None = None

    def step(self, fitted: Fitted, prior: Prior, variances: Floats, steps: int) -> Floats:
        def total(values: Floats) -> Floats:
            return np.bincount(self._groups, values * self._free, len(variances)).astype(float)

        noise = self._design.back(self._signs * np.sqrt(fitted.information))
        self._echo = solve(self._design, fitted.information, fitted.diagonal, prior.precision, noise, steps, self._echo)
        share = fitted.diagonal / (fitted.diagonal + prior.precision)  # of each weight, were the others known
        alone = total(share) + 1e-9
        together = total(self._echo * noise).clip(0.1 * alone, alone)
        determined = np.where(total(np.sign(share)) < _FEW_WEIGHTS, alone, together)
        pull = total((fitted.weights - prior.mean) ** 2) - variances * determined
        stiffness = total(share**2) * determined / alone
        moved = variances + (pull + _HYPERPRIOR * (self._guesses - variances)) / (stiffness + _HYPERPRIOR)
        limited: Floats = moved.clip(variances / _LARGEST_CHANGE, variances * _LARGEST_CHANGE)
        return limited
