"""What a join found, for the checks that decide whether its rows can be trusted."""

from dataclasses import dataclass

import polars as pl

KEY_COLUMN = "event:key"
"""Holds a joined row's 64-bit key, which never changes between runs or releases."""

type Span = tuple[float, float]


@dataclass(frozen=True)
class JoinFacts:
    """What a join kept, left out and could not match."""

    rows: int
    """The rows that were kept."""
    left_out: dict[str, int]
    """Rows that say nothing about clicks, by the reason."""
    counts: dict[str, int]
    """Whatever else was counted, such as repeated events."""
    clicks: int
    """Click events, each counted once however often it was sent, less those from before or after the rows."""
    unmatched_clicks: int
    unmatched_examples: list[str]
    conversions: int
    """Conversion events that belong to a kept row."""
    span: Span | None
    """The first and the last click event, in Unix seconds, if they have times."""
    conversion_span: Span | None
    unmatched_conversions: pl.DataFrame
    """The `key`, `time` and `value` of each conversion that belongs to no kept row. The last two may be null."""

    def summary(self) -> dict[str, int]:
        """Each count that is not zero, under the words that follow it in a message."""
        share, example = self.unmatched_clicks / max(self.clicks, 1), next(iter(self.unmatched_examples), "")
        orphans = "conversions that match none of these rows, which a warm start credits to earlier clicks where it can"
        unmatched = {
            f"clicks that match no row ({share:.1%} of all), such as {example}": self.unmatched_clicks,
            orphans: len(self.unmatched_conversions),
        }
        return {what: count for what, count in (self.left_out | self.counts | unmatched).items() if count}
