"""What a command's result says, as paragraphs, tables and charts. The terminal and the HTML page both show these."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from topslot_training.report.charts import Bars, Chart

Result = dict[str, Any]
type Tone = Literal["good", "bad", "open"]


class Table(NamedTuple):
    """Cells that are already text."""

    title: str
    header: list[str]
    rows: list[list[str]]


class Points(NamedTuple):
    """A list of sentences under a title."""

    title: str
    lines: list[str]


type Block = str | Table | Points | Chart | Bars


class Figure(NamedTuple):
    """A headline number."""

    value: str
    meaning: str
    interval: str = ""


class Section(NamedTuple):
    """A heading of a report, and what stands under it."""

    title: str
    blocks: list[Block]
    in_terminal: bool = True


@dataclass(frozen=True)
class Report:
    """The answer first, in plain words, and then the sections that support it."""

    title: str
    tone: Tone
    headline: str
    answer: list[Block]
    sections: list[Section]
    figures: Sequence[Figure] = ()

    def blocks(self) -> list[Block]:
        """For the terminal, where the answer comes last so that it stays in sight."""
        details = [block for section in self.sections if section.in_terminal for block in section.blocks]
        return [self.title, *details, self.headline, *self.answer]


def cell(value: Any) -> str:
    """An estimate, given as its `value` and the `high` end of its interval, gets as many digits as that supports."""
    if isinstance(value, dict):
        if None in (value["value"], value["high"]):
            return "-" if value["value"] is None else f"{value['value']:.4g} ± ?"
        margin = value["high"] - value["value"]
        digits = min(max(1 - math.floor(math.log10(margin)), 0), 6) if margin > 0 else 4
        return f"{value['value']:z,.{digits}f} ± {margin:,.{digits}f}"
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def estimate(card: Result, measure: str) -> Result:
    """One of a scorecard's measures, with its interval."""
    low, high = card.get("intervals", {}).get(measure, (None, None))
    return {"value": card[measure], "low": low, "high": high}


def table(title: str, header: list[str], rows: Any) -> list[Block]:
    """Nothing, if there are no rows."""
    cells = [[cell(value) for value in row] for row in rows]
    return [Table(title, header, cells)] if cells else []


def points(title: str, lines: Iterable[str]) -> list[Block]:
    """Nothing, if there are no lines."""
    return [Points(title, found)] if (found := list(filter(None, lines))) else []


def counted(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} {what}." for what, count in counts.items() if count]


def period(span: Sequence[float] | None) -> str:
    """The end of a sentence, from the first and the last Unix time."""
    if not span:
        return ""
    first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in span)
    return f" from {first} to {last} UTC"


def as_text(blocks: list[Block]) -> str:
    """Without the charts. Control characters in users' text are shown as escapes, so they cannot steer a terminal."""
    return "\n\n".join("\n".join(lines) for block in blocks if (lines := _lines(block)))


def _lines(block: Block) -> list[str]:
    if isinstance(block, str):
        return [_safe(block)]
    if isinstance(block, Points):
        return [_safe(block.title), *(f"  - {_safe(line)}" for line in block.lines)]
    if isinstance(block, Table):
        rows = [list(map(_safe, row)) for row in (block.header, *block.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            _safe(block.title),
            *("  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows),
        ]
    return []


def _safe(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
