"""Charts as plain data, with the arithmetic that page.html needs in order to draw them as SVG.

A report is written on every training run, and importing a plotting library would take longer than all the rest of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_TICKS = 5


class Line(NamedTuple):
    """One named series of a chart."""

    name: str
    points: Sequence[tuple[float, float]]
    band: Sequence[tuple[float, float]] = ()
    """The low and high end of each point's interval."""
    dashed: bool = False


class Axis(NamedTuple):
    """Maps values from `low` to `high` onto the picture's coordinates from `start` to `end`."""

    low: float
    high: float
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def spanning(cls, values: Sequence[float], start: float, end: float, whole: bool = False) -> Axis:
        """Ticks are 1, 2 or 5 times a power of ten apart. An axis of `whole` numbers ends where its values do."""
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1) / _TICKS
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough)
        step = max(step, 1) if whole else step
        first = math.floor(low / step)
        ticks = [step * i for i in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        if whole and high > low:
            return cls(low, high, [tick for tick in ticks if low <= tick <= high], start, end)
        return cls(ticks[0], ticks[-1], ticks, start, end)

    def place(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    """Lines in a picture of 420 by 260. The formats are those of the ticks, such as `.0%`."""

    title: str
    x_label: str
    lines: list[Line]
    x_format: str
    y_format: str
    from_zero: bool

    @cached_property
    def x(self) -> Axis:
        values = [x for line in self.lines for x, _ in line.points]
        return Axis.spanning(values, 62, 402, whole=all(isinstance(x, int) for x in values))

    @cached_property
    def y(self) -> Axis:
        values = [y for line in self.lines for _, y in line.points] + [0.0] * self.from_zero
        ceiling = max(values) + (max(values) - min(values))  # one vague point may not flatten all the others
        values += [end for line in self.lines for low, high in line.band for end in (low, min(high, ceiling))]
        return Axis.spanning(values, 216, 10)

    def path(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.place(x)},{self.y.place(min(y, self.y.high))}" for x, y in points)

    def outline(self, line: Line) -> str:
        """The polygon around a line's intervals."""
        lows, highs = ([(x, ends[i]) for (x, _), ends in zip(line.points, line.band, strict=True)] for i in (0, 1))
        return self.path(lows + highs[::-1])


class Bar(NamedTuple):
    """One bar, with the text that stands beside it."""

    name: str
    length: float
    text: str


class Bars(NamedTuple):
    """A chart of horizontal bars."""

    title: str
    bars: list[Bar]


def chart(
    title: str, x_label: str, lines: list[Line], x_format: str = "g", y_format: str = "g", from_zero: bool = False
) -> list[Chart]:
    """Nothing, unless some line has two points."""
    lines = [line for line in lines if len(line.points) > 1]
    return [Chart(title, x_label, lines, x_format, y_format, from_zero)] if lines else []
