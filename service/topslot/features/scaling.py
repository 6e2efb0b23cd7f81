"""Numbers and vectors, brought to a common scale. Each function gives [column, row]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from topslot.features.schema import Feature, Scaling
from topslot.types import Floats

NUMBER_LIMIT = 8.0
"""No number that the graph is given is further from 0. The export's pruning counts on that."""


class Scaler:
    """Numbers to standardised values, then a 0/1 column for each feature that may be missing."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.names = [f.name for f in features]
        self._optional = [i for i, f in enumerate(features) if f.optional]
        low, high, centre, width, mean, deviation = np.array(
            [[[getattr(f.scaling, name)] for f in features] for name in Scaling.model_fields]
        )
        self._constants = low, high, centre, 1 / width, mean, 1 / deviation

    def __call__(self, columns: Sequence[NDArray[Any]]) -> Floats:
        low, high, centre, per_width, mean, per_deviation = self._constants
        values: Floats = np.maximum(columns, low)
        np.minimum(values, high, out=values)
        values -= centre
        values *= per_width
        np.arcsinh(values, out=values)
        values -= mean
        values *= per_deviation
        np.putmask(values, missing := np.isnan(values), 0)
        return np.concatenate((values, missing[self._optional])) if self._optional else values


class Projection(NamedTuple):
    """A vector's leading principal components, scaled together so that their mean variance is 1."""

    mean: Floats
    axes: Floats
    """[component, width]"""
    length: Floats
    """A typical vector's length, as an array of one number."""

    def __call__(self, vectors: Floats) -> Floats:
        """The components, then a 0/1 column that marks a missing vector."""
        components = self.axes @ (vectors - self.mean).T
        missing = np.isnan(components[:1])
        return np.concatenate((np.where(missing, 0, components.clip(-NUMBER_LIMIT, NUMBER_LIMIT)), missing))
