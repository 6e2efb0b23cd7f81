"""The clicked rows that outcomes are learned from, with the conversions that have come since an earlier run."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot_training.data.joins.facts import JoinFacts
from topslot_training.data.log import Log

_HALF_LIFE_SECONDS = 14 * 86400  # where there are too many clicks, one's odds of being kept halve in this time
_STRAY_CONVERSIONS = 0.001  # this share of the latest conversion times may be wrong without moving the log's end
FITTED_CLICKS, STORED_CLICKS = 4, 2
"""The most that are learned from, and that a version keeps, in units of `Sizes.replay`."""


@dataclass(frozen=True)
class LateConversions:
    """What this run knows about the clicks of earlier ones."""

    known: pl.DataFrame
    """`event_key` and `outcome`, with `conversion_time` and `value` where the log has them."""
    complete: bool
    """Conversions come as events, so a click that has none among them has not converted by now."""
    until: float | None
    """Up to when conversions are known."""

    def credit(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Earlier rows, brought up to date."""
        if "event_key" not in rows:
            return rows
        known = self.known.sort("outcome").unique("event_key", keep="last")
        news = rows.select("event_key").join(known, on="event_key", how="left", maintain_order="left")
        converts = ((news["outcome"] > rows["outcome"]) & (rows["label"] > 0)).fill_null(False)
        changed = [
            news[name].cast(rows[name].dtype).zip_with(converts, rows[name]) for name in known.columns if name in rows
        ]
        if "observed_until" in rows:
            still_open = (news["outcome"].is_null() & (not self.complete)) | rows["event_key"].is_null()
            changed.append(rows["observed_until"].set(~still_open, None))
        return rows.with_columns(changed)


def late_conversions(log: Log, join: JoinFacts | None) -> LateConversions:
    """From the rows that were sent again, and from the conversion events that match none of this run's rows."""
    known, until = log.source.resent, log.span and log.span[1]
    if "event_key" not in known:
        return LateConversions(known, False, until)
    if from_events := bool(join and join.conversions + len(join.unmatched_conversions)):
        assert join
        events = join.unmatched_conversions.select(
            event_key="key", outcome=pl.lit(1.0), conversion_time="time", value="value"
        )
        known = pl.concat([known, events.select(known.columns)], how="vertical_relaxed")
    if "conversion_time" in known:
        own = (rows.drop_nulls() for rows in log.batches(["conversion_time"]))
        times = log.group.all_gather(pl.concat([known.select("conversion_time").drop_nulls(), *own]))["conversion_time"]
        until = _end_of(times.sort().to_numpy()) if len(times) > 1 else until
    return LateConversions(known, from_events, until)


def _end_of(times: np.ndarray) -> float:
    """When the conversions stop: the last of these sorted times that keeps up the pace of those before it."""
    near, last = np.quantile(times, [1 - 10 * _STRAY_CONVERSIONS, 1 - _STRAY_CONVERSIONS], method="lower")
    usual_gap = (np.quantile(times, 0.9) - np.quantile(times, 0.1)) / len(times)
    return float(times[times <= last + (last - near) + 30 * usual_gap + 3600].max())


def with_ages(rows: pl.DataFrame, until: float | None, window_hours: float | None) -> pl.DataFrame:
    """Adds `age`: for how many hours each row's conversion could have been seen. One that came too late is none."""
    if "observed_until" not in rows:
        return rows
    rows = rows.with_columns(pl.col("observed_until").fill_null(until))
    rows = rows.with_columns(age=((pl.col("observed_until") - pl.col("time")) / 3600).clip(0))
    if "conversion_time" not in rows:
        return rows
    rows = rows.with_columns(delay=(pl.col("conversion_time") - pl.col("time")) / 3600)
    in_time = (pl.col("delay") <= (window_hours or np.inf)).fill_null(True)
    return rows.with_columns(pl.col("outcome") * in_time, age=pl.max_horizontal("age", "delay"))


def collect_clicks(log: Log, earlier: pl.DataFrame | None) -> pl.DataFrame:
    """The earlier clicks and the log's own, oldest first, with the held-out ones marked and last."""
    found = [] if earlier is None or not len(earlier) else [earlier.with_columns(held_out=False, replayed=True)]
    most = FITTED_CLICKS * log.sizes.replay
    for index, part in enumerate(log.parts()):
        own = part.filter(pl.col("label") > 0, ~pl.col("replayed") | (earlier is None))
        found.append(own.with_columns(held_out=index == log.part_count))
        if sum(map(len, found)) > 2 * most:
            found = [thinned(pl.concat(found, how="diagonal_relaxed"), most)]
    clicks = thinned(pl.concat(found, how="diagonal_relaxed").select(found[-1].columns), most)
    return clicks.sort("held_out", *["time"] * ("time" in clicks), maintain_order=True)


def thinned(clicks: pl.DataFrame, most: int) -> pl.DataFrame:
    """A random sample that favours recent clicks but reaches far back, so that it still shows long delays."""
    if len(clicks) <= most:
        return clicks
    priority = -np.log(-np.log((clicks["draw"].to_numpy() % 2**32 + 0.5) / 2**32))  # Gumbel's distribution
    if "time" in clicks:
        priority += clicks["time"].to_numpy() * np.log(2) / _HALF_LIFE_SECONDS
    return clicks[np.sort(np.argpartition(-priority, most)[:most])]
