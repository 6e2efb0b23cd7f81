"""Conversion rates over time: orders that were lost, or clicks that were marked as orders."""

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.checks.rates import REFERENCE_HOURS, weight_of_a_click
from topslot_training.stats.checks.scan import HOUR, Bounds, Series, hours_in_words, odd_stretches, out_of_bounds
from topslot_training.stats.delay import Delay

_FALLS = {6: 3.0, 12: 1.8, 24: 1.67, 72: 1.67}
"""By a stretch's hours, the factor by which its conversions may fall."""
_RISE = 5.0  # a promotion can multiply orders, so only a far larger rise is taken for a fault
_IMPLAUSIBLE_RATE = 0.7
_PACE_DAYS, _MOST_DAYS = 7, 14  # the earlier days that set the pace of arrivals, and the new ones that are held to it
_FEWEST_FOR_A_PACE = 20


def check_conversions(new: pl.DataFrame, reference: pl.DataFrame, delay: Delay | None) -> list[Finding]:
    """By the hour of the click. Both are `hourly_totals`, and each click counts for as much as its age allows."""

    def matured(totals: pl.DataFrame) -> Floats:
        return np.asarray(totals["clicks"].to_numpy() * _come_by(delay, totals["age"].to_numpy()))

    recent = reference.filter(pl.col("hour") > pl.col("hour").max() - REFERENCE_HOURS)
    if not (known := float(recent["conversions"].sum())):
        return []
    rate = min(1.0, float(known / matured(recent).sum()))
    found = Series.of(new, "conversions", matured(new) * rate)
    doubt = min(1.0, float(found.expected[-24:].sum()) / known)  # the usual rate is an estimate too
    rows, examples = odd_stretches(found, _bounds(rate), weight_of_a_click(new) * (1 + doubt), "conversion")
    what = "rows have a conversion rate far from the usual"
    return [Finding(what=what, count=rows, examples=examples, blocking=True)] if examples else []


def check_arrivals(clicks: pl.DataFrame, since: float, until: float, delay: Delay) -> list[Finding]:
    """By the day on which they came. With long delays, most of a day's orders belong to the clicks of earlier days.

    `clicks` have their conversions' times, which are known `until` then. Those after `since` are checked.
    """
    new_days = int(np.clip(np.round((until - since) / HOUR / 24), 1, _MOST_DAYS))
    edges = until / HOUR - 24 * np.arange(_PACE_DAYS + new_days, -1, -1)
    clicks = clicks.with_columns(count=(pl.col("weight") * pl.col("label")).cast(pl.Float64))
    cells = clicks.group_by(hour=pl.col("time") // HOUR + 0.5, known=pl.col("observed_until").fill_null(until) / HOUR)
    made, known, counts = (column.to_numpy() for column in cells.agg(pl.col("count").sum()))
    ages = (np.minimum(edge, known) - made for edge in edges)
    due = np.diff([counts @ (_come_by(delay, age) * (age > 0)) for age in ages])
    orders = clicks.filter(pl.col("outcome") > 0, pl.col("conversion_time").is_not_null())
    sizes = (orders["count"] * orders["outcome"]).to_numpy()
    came = np.histogram(orders["conversion_time"].to_numpy() / HOUR, edges, weights=sizes)[0]
    if (usual := came[:_PACE_DAYS].sum()) < _FEWEST_FOR_A_PACE * (size := sizes.mean() if len(sizes) else 1):
        return []
    rate = min(1.0, usual / max(due[:_PACE_DAYS].sum(), 1e-9))
    expected = due * rate
    odd = np.flatnonzero(out_of_bounds(came, expected, _bounds(rate)[24], size * (1 + expected / usual)))
    odd = odd[odd >= _PACE_DAYS]
    examples = [
        f"from {hours_in_words(*edges[day : day + 2])}, {came[day]:,.0f} where about {expected[day]:,.0f} were due"
        for day in odd[:MOST_EXAMPLES]
    ]
    what = "day(s) brought far fewer or more conversions than were due"
    return [Finding(what=what, count=len(odd), examples=examples, blocking=True)] if examples else []


def _come_by(delay: Delay | None, age: Floats) -> Floats:
    """Orders that come after the window are still in the log, so it plays no part."""
    return delay.model_copy(update={"window": None}).share_by(age) if delay else np.ones(len(age))


def _bounds(rate: float) -> Bounds:
    rise = float(np.clip(_IMPLAUSIBLE_RATE / rate, 2, _RISE))
    return {hours: (1 / fall, rise) for hours, fall in _FALLS.items()}
