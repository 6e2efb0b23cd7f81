"""The position curve: how likely each slot is to be looked at, relative to the top one."""

from typing import Literal

import numpy as np

from topslot.types import Floats, Record

type Source = Literal["randomized", "movement", "pooled", "features", "none"]


class CurvePoint(Record):
    """One position's examination, with its 95% interval."""

    position: int
    examination: float
    low: float
    high: float


class Curve(Record):
    """Examination by position, and where it came from."""

    identifiable: bool
    source: Source
    positions: list[CurvePoint]
    """Positions 1, 2, ... with 95% intervals."""
    note: str = ""
    segment: str | None = None
    """The context feature by which attention differs, if it really does."""
    segments: dict[str, list[CurvePoint]] = {}
    """Each has as many points as that segment has slots."""

    def table(self) -> list[list[float]]:
        """Examination by position: overall, then for each segment."""
        return [[p.examination for p in points] for points in (self.positions, *self.segments.values())]

    def matrix(self) -> Floats:
        """`table` as [segment, slot], with NaN for the slots that a segment does not have."""
        return np.array([row + [np.nan] * (len(self.positions) - len(row)) for row in self.table()])
