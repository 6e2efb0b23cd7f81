"""A feature's values as arrays, before any model has seen them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from topslot.types import Bools, Floats, Ints, Keys

type Form = Literal["id", "bag", "number", "vector"]
"""The shapes of value that a model can use. Every kind of feature is parsed into one of them."""

_DROPPED_BITS = 42  # of a float's 52, which keeps whole numbers up to 2,048 apart. It is part of the format.


class Parsed(NamedTuple):
    """One feature, for some rows.

    | Form   | `values`               | Missing as       |
    | id     | [row] hashes           | the hash 0       |
    | bag    | [token] hashes         | one token of 0   |
    | number | [row] float64          | NaN              |
    | vector | [row, width] float32   | a row of NaN     |
    """

    values: NDArray[Any]
    sizes: Ints | None = None
    """For a bag, the tokens in each row. There is always at least one."""

    @property
    def rows(self) -> int:
        return len(self.values if self.sizes is None else self.sizes)

    def missing(self) -> Bools:
        if self.sizes is not None:
            found = (self.sizes == 1) & (self.values[self.sizes.cumsum() - 1] == 0)
        elif self.values.dtype == np.uint64:
            found = self.values == 0
        else:
            found = np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])
        return np.asarray(found, np.bool_)

    def hashes(self, bins: Floats | None = None) -> Keys:
        """The values as ids. Numbers are one id if they lie between the same `bins`, or else agree in three digits."""
        if self.values.dtype == np.uint64:
            return self.values
        if bins is None:
            bits = np.asarray(self.values + 0.0, np.float64).view(np.uint64)
            ids = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
        else:
            ids = bins.searchsorted(self.values).astype(np.uint64)
        return np.where(np.isnan(self.values), np.uint64(0), ids + 1)

    def take(self, rows: Ints, ends: Ints | None = None) -> Parsed:
        """These rows, in this order. `ends` is the running sum of `sizes`, for a caller that keeps it."""
        if self.sizes is None:
            return Parsed(self.values.take(rows, axis=0))
        sizes, ends = self.sizes.take(rows), self.sizes.cumsum() if ends is None else ends
        return Parsed(self.values.take(token_places(ends.take(rows), sizes)), sizes)

    def filled_from(self, other: Parsed) -> Parsed:
        """With `other`'s value in each row where this one's is missing."""
        return concatenate([self, other]).take(np.arange(self.rows) + self.rows * self.missing())


def token_places(ends: Ints, sizes: Ints) -> Ints:
    """The index of every token of some bags, given where each bag ends."""
    places: Ints = (ends - sizes.cumsum()).repeat(sizes)
    places += np.arange(len(places))
    return places


def concatenate(parts: Sequence[Parsed]) -> Parsed:
    sizes = [part.sizes for part in parts if part.sizes is not None]
    return Parsed(np.concatenate([part.values for part in parts]), np.concatenate(sizes) if sizes else None)
