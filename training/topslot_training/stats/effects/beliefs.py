"""A normal belief about every id's effect, updated as a log goes by in time order."""

from dataclasses import dataclass, replace

import numpy as np

from topslot.types import Floats, Ints
from topslot_training.stats.effects.solver import Design, Observations, fit, fit_with_variances

_INTERCEPT_VARIANCE = 25.0
_FORGETTING = 0.01


@dataclass(frozen=True)
class Regression:
    """What one fit of ids and numbers together says, besides the ids' own effects."""

    variances: Floats
    """Of the effects in each column of ids."""
    slopes: Floats
    intercept: float
    logits: Floats


def regress(ids: Ints, numbers: Floats, rows: Observations, rounds: int = 6, free: int = 0) -> Regression:
    """The last `free` numbers are hardly shrunk; the others share a prior that is learned."""
    design, fields, count = Design(ids, np.column_stack([numbers, np.ones(len(ids))])), ids.shape[1], numbers.shape[1]
    groups = np.concatenate([design.fields, [fields] * (count - free), [fields + 1] * (free + 1)]).astype(np.int64)
    weights, variances = fit_with_variances(design, rows, groups, {fields + 1: _INTERCEPT_VARIANCE}, rounds)
    return Regression(variances[:fields], weights[len(design.ids) : -1], float(weights[-1]), design.times(weights))


class Beliefs:
    """`table[id]` holds the effect's mean, and the share of its prior variance that evidence has removed."""

    def __init__(self, table: Floats, variances: Floats, fallbacks: range) -> None:
        self.table, self._variances, self._fallbacks = table, variances, fallbacks

    def absorb(self, ids: Ints, rows: Observations, rounds: int) -> None:
        if not ids.size:
            return
        design = Design(ids)
        variance = self._variances[design.fields]
        doubt = 1 - self.table[design.ids, 1]
        precision = 1 / (variance * (doubt + _FORGETTING * (1 - doubt)))
        precision[np.isin(design.ids, self._fallbacks)] = 1e12  # it stands for many ids, so it has no effect
        offset = rows.offset + design.times(self.table[design.ids, 0])
        change, information = fit(design, replace(rows, offset=offset), precision, rounds=rounds)
        self.table[design.ids, 0] += change
        self.table[design.ids, 1] = 1 - 1 / (variance * (precision + design.back(information)))
        self.table[self._fallbacks] = 0
