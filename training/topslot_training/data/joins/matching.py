"""Events matched to rows, within one partition of the keys that fits in memory.

A row has `row` (its ordinal), `key`, `page`, `time`, `click` (if the log has its own) and `content`, which is equal
for exact copies. For a decision log, `content` is the record's rank among those that share a request id.
"""

from dataclasses import dataclass
from enum import IntEnum

import polars as pl

_CLOCK_SKEW_SECONDS = 60
_REUSED_SHARE = 0.01  # when more keys than this come back at later times, a key names a user or ad, not one view


class Fate(IntEnum):
    """Whether a row is kept, or why it is left out."""

    KEPT = 0
    NO_KEY = 1
    REPEATED = 2
    NOT_SHOWN = 3
    AMBIGUOUS = 4
    UNCOVERED = 5
    TOO_NEW = 6


@dataclass(frozen=True)
class Rules:
    """What the rows and the events of a join are."""

    decisions: bool
    """Of the records that share a request id, only the first counts."""
    impressions: bool
    """Impression events say which rows were shown."""
    clicks: bool
    """Clicks come from events, and not from the log's own column."""


@dataclass(frozen=True)
class Matched:
    """One partition's rows and events, each marked with what became of it."""

    rows: pl.DataFrame
    """With `fate`, `click`, `conversion`, `conversion_time`, `value` and what impression events add."""
    clicks: pl.DataFrame
    conversions: pl.DataFrame
    """Each distinct event, with `matched`, `ambiguous` and its row's time as `row_time`."""
    unmatched_impressions: int


def match_events(rows: pl.DataFrame, events: pl.DataFrame, rules: Rules) -> Matched:
    impressions, clicks, conversions = (events.filter(kind=kind) for kind in ("impression", "click", "conversion"))
    impressions = impressions.sort("time").unique("key", keep="first")
    rows = _with_fates(rows, impressions, rules)
    shown = rows.filter(fate=Fate.KEPT)
    views = _views(shown, events)
    reused = views.select(pl.col("key").is_duplicated().sum() > _REUSED_SHARE * pl.len()).item()

    clicks = _attributed(clicks.unique(["key", "time"] if reused else "key"), views, reused)
    clicks = clicks.unique(["key", "row_time"])
    if rules.clicks:
        clicked = clicks.filter("matched").select("key", time="row_time", click=True)
        views, rows = (_joined(frame.drop("click"), clicked).fill_null(False) for frame in (views, rows))

    conversions = conversions.filter(pl.col("key").is_null() | pl.struct("key", "time", "value").is_first_distinct())
    after_clicks = _attributed(conversions, views.filter("click"), reused)
    others = _attributed(after_clicks.filter(~pl.col("matched")).select(conversions.columns), views, reused)
    conversions = pl.concat([after_clicks.filter("matched"), others])
    value = pl.when(pl.col("value").count() > 0).then(pl.sum("value"))
    orders = conversions.filter("matched").group_by("key", "row_time")
    orders_of_views = orders.agg(conversion=True, conversion_time=pl.min("time"), value=value)
    rows = _joined(rows, orders_of_views.rename({"row_time": "time"}))

    unclear = pl.concat([clicks, conversions]).filter("ambiguous")["key"].implode()
    fate = pl.when(pl.col("key").is_in(unclear)).then(pl.lit(Fate.AMBIGUOUS.value, pl.UInt8)).otherwise("fate")
    unmatched_impressions = len(impressions.join(rows, "key", "anti")) if len(impressions) else 0
    return Matched(rows.with_columns(fate=fate), clicks, conversions, unmatched_impressions)


def _with_fates(rows: pl.DataFrame, impressions: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    fate = pl.when(pl.col("key").is_null()).then(Fate.NO_KEY.value)
    if rules.decisions:  # with impression events, several calls may have scored the candidates of one page
        first = pl.min("content").over("key" if rules.impressions else "page")
        fate = fate.when(pl.col("content") > first).then(Fate.REPEATED.value)  # type: ignore[assignment]
    if rules.impressions:
        shown = impressions.select("key", "position", "randomized", "propensity", shown=True)
        rows = rows.join(shown, "key", "left", maintain_order="left")
        fate = fate.when(pl.col("shown").is_null()).then(Fate.NOT_SHOWN.value)  # type: ignore[assignment]
    return rows.with_columns(fate=fate.otherwise(Fate.KEPT.value).cast(pl.UInt8)).drop("shown", strict=False)


def _views(rows: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """One line for each key and time that an event may mean. It is `mixed` if rows that differ share both."""
    views = rows.join(events.filter(pl.col("kind") != "impression"), "key", "semi").group_by("key", "time")
    mixed = pl.min("content") != pl.max("content")
    return views.agg(pl.col("click").any(), mixed=mixed).sort("time")


def _attributed(events: pl.DataFrame, views: pl.DataFrame, reused: bool) -> pl.DataFrame:
    """An event belongs to the latest view of its key that is not after it, or else to the first that is.

    Where keys are reused, that first must follow within the clocks' skew: the event's own view may be in older files.
    """
    firsts = views.group_by("key").agg(first=pl.first("time"), first_mixed=pl.first("mixed"), views=pl.len())
    events = events.join(firsts, "key", "left").with_columns(at=pl.col("time").fill_null(float("inf"))).sort("at")
    timed = views.select("key", "mixed", at="time", row_time="time")
    events = events.join_asof(timed, on="at", by="key", check_sortedness=False)
    earlier = pl.col("row_time").is_null() & (
        pl.col("first") - pl.col("at") <= (_CLOCK_SKEW_SECONDS if reused else 1e300)
    )
    events = events.with_columns(
        row_time=pl.when(earlier).then("first").otherwise("row_time"),
        mixed=pl.when(earlier).then("first_mixed").otherwise("mixed"),
    )
    ambiguous = pl.col("mixed") | (pl.col("time").is_null() & (pl.col("views") > 1))
    events = events.with_columns(matched=pl.col("row_time").is_not_null(), ambiguous=ambiguous.fill_null(False))
    return events.drop("first", "first_mixed", "views", "at", "mixed")


def _joined(rows: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    return rows.join(outcomes, ["key", "time"], "left", maintain_order="left")
