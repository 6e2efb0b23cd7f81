"""How far some rows' features lie from those that the model was trained on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topslot.features.encoder import Columns, Encoder
from topslot.features.scaling import Scaler
from topslot.features.text import mixed, salt_of


class Drift(NamedTuple):
    """Counts for one feature."""

    values: int
    missing: int
    unseen: int | None = None
    """For ids and tokens."""
    out_of_range: int | None = None
    """For numbers."""
    shift: float = 0.0
    """The sum of the numbers as the model sees them: in training their mean was 0, and their deviation 1."""


class DriftMeter:
    """Compares a request's feature values with those that training saw."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, features = encoder, encoder.schema.features
        self._salts = {f.name: salt_of(f.name) for f in features if f.form in ("id", "bag")}
        self._numbers = {f.name: (f.scaling, Scaler([f])) for f in features if f.scaling}

    def __call__(self, columns: Columns) -> Iterator[tuple[str, Drift]]:
        """The tables' values count too."""
        for name, column in self._encoder.complete(columns).items():
            values = column.values
            drift = Drift(len(values), int(np.count_nonzero(column.missing())))
            if name in self._salts:
                rows = self._encoder.vocabulary.lookup(mixed(values[values != 0], self._salts[name]), -1)
                drift = drift._replace(unseen=int(np.count_nonzero(rows < 0)))
            elif name in self._numbers:
                scaling, scaler = self._numbers[name]
                outside = int(np.count_nonzero((values < scaling.low) | (values > scaling.high)))
                drift = drift._replace(out_of_range=outside, shift=float(scaler([values])[0].sum()))
            yield name, drift
