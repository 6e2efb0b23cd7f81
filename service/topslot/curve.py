"""The position curve: how likely each slot is to be looked at, relative to the top one."""

from typing import Literal

from topslot.types import Record

Source = Literal["randomized", "movement", "pooled", "features", "none"]


class CurvePoint(Record):
    position: int
    examination: float
    low: float
    high: float


class Curve(Record):
    identifiable: bool
    source: Source
    positions: list[CurvePoint]
    """Positions 1, 2, ... with 95% intervals."""
    note: str = ""
    segment: str | None = None
    """The context feature by which attention differs, if it really does."""
    segments: dict[str, list[CurvePoint]] = {}

    def table(self) -> list[list[float]]:
        """Examination by position: overall, then for each segment."""
        return [[p.examination for p in points] for points in (self.positions, *self.segments.values())]
