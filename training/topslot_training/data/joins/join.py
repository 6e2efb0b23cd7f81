"""The one join of rows with their events, for plain logs and decision logs alike.

Only keys and times pass through it. Both sides are partitioned by key on disk and matched a partition at a time, and
the outcomes are then put back in the rows' order. So memory depends on the size of a partition, not of the log.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot_training.data.joins.coverage import CLICK_DELAY_SECONDS, Coverage, measure_coverage
from topslot_training.data.joins.events import Events
from topslot_training.data.joins.facts import JoinFacts, Span
from topslot_training.data.joins.matching import Fate, Matched, Rules, match_events
from topslot_training.data.spill import SpillFile, gather_rows, regroup
from topslot_training.runtime.threads import ahead

PARTITION_ROWS = 5 << 16  # larger partitions are matched a little faster, and take more memory
_SMALLER_FOR_DECISIONS = 3  # parsing them takes far longer than matching, so small partitions cost them nothing
_AMBIGUOUS_SHARE = 0.01  # a few clashing ids are left out; more mean that the key is the wrong one
_EXAMPLES = 3
_REASONS = {
    Fate.NO_KEY: "rows without a key, which no event can name",
    Fate.REPEATED: "rows of repeated decisions for one request_id, of which the first is used",
    Fate.NOT_SHOWN: "rows without an impression event, taken as not shown",
    Fate.AMBIGUOUS: "rows that share their key with other rows, so that their events are ambiguous",
    Fate.UNCOVERED: "rows outside the events' span, whose clicks are unknown",
    Fate.TOO_NEW: "rows newer than the newest event, left for a later run",
}


@dataclass(frozen=True)
class Join:
    """The outcome of every row, on disk, in the blocks that the rows came in."""

    blocks: SpillFile
    changes: SpillFile
    """By block, the rows that have an event or are left out."""
    coverage: Coverage
    until: float
    """Rows after this have had no chance to show a click."""

    def outcomes(self, blocks: Iterable[int]) -> Iterator[pl.DataFrame]:
        """Each row's `key`, `fate`, `click`, `conversion`, `conversion_time`, `value`, and what an impression adds."""
        for index in blocks:
            rows = self.blocks.read(index, ["row", "key", "time"])
            rows = rows.join(self.changes.read(index), "row", "left", maintain_order="left")
            fate = pl.when(pl.col("fate") > 0).then("fate").otherwise(self.fates_at(rows["time"]))
            yield rows.with_columns(pl.col("click", "conversion").fill_null(False), fate=fate)

    def fates_at(self, times: pl.Series) -> pl.Series:
        """What becomes of a sound row at each of these times."""
        at = times.to_numpy()
        fates = np.select([at > self.until, self.coverage.misses(at)], [Fate.TOO_NEW, Fate.UNCOVERED], Fate.KEPT)
        return pl.Series(fates.astype(np.uint8))


@dataclass
class _Tally:
    """What the partitions add up to."""

    span: Span
    """Of the rows. A click outside it belongs to other files, so it says nothing against these."""
    counts: Counter[str] = field(default_factory=Counter)
    fates: Counter[int] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    kept: SpillFile = field(default_factory=SpillFile)
    conversions: SpillFile = field(default_factory=SpillFile)

    def changes(self, part: int, matched: Matched) -> pl.DataFrame:
        """Count one partition, and return those of its rows about which there is something to say."""
        rows, clicks, conversions = matched.rows, matched.clicks, matched.conversions
        self.kept.append(part, rows.filter(fate=Fate.KEPT).select("time", "click"))
        self.conversions.append(part, conversions.select("key", "time", "value", "row_time"))
        self.fates.update(dict(rows["fate"].value_counts().rows()))
        both = pl.concat([clicks, conversions])
        unmatched = clicks.filter(~pl.col("matched"))
        odd = {"unmatched": unmatched, "ambiguous": both.filter("ambiguous")}
        odd["lost"] = unmatched.filter(pl.col("time").is_between(*self.span).fill_null(True))
        for name, events in odd.items():
            self.counts[name] += len(events)
            self.examples[name] = sorted([*self.examples[name], *events["shown_as"].bottom_k(_EXAMPLES)])[:_EXAMPLES]
        self.counts.update(clicks=len(clicks), events=len(both), impressions=matched.unmatched_impressions)
        changed = pl.any_horizontal(pl.col("fate") > 0, "click", "conversion") if "position" not in rows else True
        return rows.filter(changed).drop("key", "page", "time", "content")


def join_events(rows: Iterable[pl.DataFrame], events: Events, rules: Rules, timed: bool) -> tuple[Join, JoinFacts]:
    """`rows` are blocks of `key`, `page`, `time`, `click` and `content`; their times are 0 unless they are `timed`."""
    blocks, starts, first, last = SpillFile(), [0], np.inf, -np.inf
    for index, frame in enumerate(ahead(rows)):
        blocks.append(index, frame.with_columns(row=pl.int_range(starts[-1], starts[-1] + len(frame))))
        starts.append(starts[-1] + len(frame))
        times = frame["time"].to_numpy()
        first, last = times.min(initial=first), times.max(initial=last)
    span = (first, last + CLICK_DELAY_SECONDS) if timed else (-np.inf, np.inf)
    tally, ends = _Tally(span), np.array(starts[1:])
    changed = (tally.changes(*found) for found in enumerate(_partitions(blocks, events, rules)))
    changes = regroup(
        gather_rows(changed, _partition_rows(rules)),
        lambda rows: ends.searchsorted(rows["row"].to_numpy(), "right"),
        len(ends),
    )
    _refuse_failure(tally, rules)

    coverage = measure_coverage(tally.kept, events.span("click")) if timed and rules.clicks else Coverage()
    waits = rules.decisions and all(events.all_have(kind, "time") for kind in events.totals)
    until = max(total["last"] for total in events.totals.values()) + CLICK_DELAY_SECONDS if waits else np.inf
    join = Join(blocks, changes, coverage, until)
    return join, _facts(join, tally, events)


def _partition_rows(rules: Rules) -> int:
    return PARTITION_ROWS // _SMALLER_FOR_DECISIONS if rules.decisions else PARTITION_ROWS


def _partitions(blocks: SpillFile, events: Events, rules: Rules) -> Iterator[Matched]:
    size = _partition_rows(rules)
    count = max(1, -(-max(sum(side.sizes.values()) for side in (blocks, events.frames)) // size))

    def part_of(frame: pl.DataFrame) -> np.ndarray:
        """Rows without a key are spread about, since they may be many."""
        keyless = pl.col("row" if "row" in frame else "page").cast(pl.UInt64)
        spread = pl.when(pl.col("key").is_null()).then(keyless).otherwise("page")
        return frame.select(spread.hash() % count).to_series().cast(pl.Int64).to_numpy()

    sides = [regroup(gather_rows(side, size), part_of, count) for side in (blocks, events.frames)]
    for part in range(count):
        yield match_events(sides[0].read(part), sides[1].read(part), rules)


def _refuse_failure(tally: _Tally, rules: Rules) -> None:
    counts = tally.counts
    if counts["ambiguous"] > _AMBIGUOUS_SHARE * counts["events"]:
        raise LogError(
            f"{counts['ambiguous']:,} events could each belong to several rows, such as the one with "
            f"{tally.examples['ambiguous'][0]}. Add to events.key what tells those rows apart, or give both a time"
        )
    if rules.clicks and not counts["clicks"]:
        raise LogError("the log has no click column, and the events hold no click: give the clicks too")
    if rules.clicks and counts["unmatched"] == counts["clicks"]:
        shown = "shown " * rules.impressions
        raise LogError(f"no event matches a {shown}row of the log, for example {tally.examples['unmatched'][0]}")


def _facts(join: Join, tally: _Tally, events: Events) -> JoinFacts:
    fates = tally.fates.copy()
    for frame in tally.kept:
        fates[Fate.KEPT] -= len(frame)
        fates.update(dict(join.fates_at(frame["time"]).value_counts().rows()))
    if not fates[Fate.KEPT]:
        reasons = "; ".join(f"{fates[fate]:,} {reason}" for fate, reason in _REASONS.items() if fates[fate])
        raise LogError(f"no row is left after the join with the events: {reasons or 'the log has none'}")
    unmatched = [
        frame.filter(pl.col("row_time").is_null() | (join.fates_at(frame["row_time"]) > 0)).drop("row_time")
        for frame in tally.conversions
    ]
    sent = sum(total["count"] for kind, total in events.totals.items() if kind != "impression")
    elsewhere = tally.counts["unmatched"] - tally.counts["lost"]
    counts = {
        "repeated events, counted once": int(sent) - tally.counts["events"],
        "clicks from before or after these rows": elsewhere,
        "impression events that match no row": tally.counts["impressions"],
    }
    return JoinFacts(
        rows=fates[Fate.KEPT],
        left_out={reason: fates[fate] for fate, reason in _REASONS.items() if fates[fate]},
        counts={what: count for what, count in (counts | events.counts).items() if count},
        clicks=tally.counts["clicks"] - elsewhere,
        unmatched_clicks=tally.counts["lost"],
        unmatched_examples=tally.examples["lost"],
        conversions=sum(tally.conversions.sizes.values()) - sum(map(len, unmatched)),
        span=events.span("click"),
        conversion_span=events.span("conversion"),
        unmatched_conversions=pl.concat(unmatched).drop_nulls("key").sort(pl.all()),
    )
