"""Click rates over time: an outage, a flood, a file of another day."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.checks.scan import HOUR, Series, hours_in_words, odd_stretches

KEPT_HOURS = 90 * 24
REFERENCE_HOURS = 14 * 24
TOTALLED = ("time", "position", "label", "weight", "stands_for", "outcome", "event_key")
"""The columns that `hourly_totals` uses, if the rows have them."""
_TOLERANCES = {1: 2.5, 2: 2.2, 4: 2.0, 8: 1.7, 12: 1.43, 24: 1.43, 72: 1.43}
"""By a stretch's hours, the factor by which its click rate may be off. A weekend or a sale stays within these."""
_PROFILE_PRIOR_CLICKS = 100.0  # shrinks the usual rate at each hour of the day
_LONG_PAUSE_HOURS = 12
_CLICKS_A_BLOCK = 30  # for measuring dispersion: enough to hold a visitor's run of clicks, too few to hold a trend


def hourly_totals(batches: Iterable[pl.DataFrame], until: float | None, group: ProcessGroup) -> pl.DataFrame:
    """Sums by `hour` and `position`, with the `age` in hours up to which conversions were known.

    A log without times has the one hour 0. `noise` is the variance of `clicks`.
    """
    parts = []
    for rows in batches:
        weight, timed = pl.col("weight").cast(pl.Float64), "time" in rows
        clicks, hour = weight * pl.col("label"), (pl.col("time") // HOUR if timed else pl.lit(0)).cast(pl.Int64)
        converted = clicks * (pl.col("outcome") if "event_key" in rows else 0)
        noise = clicks * (pl.col("stands_for") if "stands_for" in rows else 1)
        sums = {"rows": pl.len().cast(pl.Int64), "views": weight.sum(), "clicks": clicks.sum(), "noise": noise.sum()}
        parts.append(rows.with_columns(hour=hour).group_by("hour", "position").agg(**sums, conversions=converted.sum()))
    age = (until / HOUR - pl.col("hour") - 0.5).clip(0) if until is not None else pl.lit(np.inf)
    totals = group.all_gather(pl.concat(parts)).group_by("hour", "position").sum()
    return totals.with_columns(age=age).sort("hour", "position")


def weight_of_a_click(totals: pl.DataFrame) -> float:
    """On average. A count of clicks that each stand for several varies by this much more."""
    return float(totals["noise"].sum()) / clicks if (clicks := float(totals["clicks"].sum())) else 1.0


def clustering(rows: pl.DataFrame) -> float:
    """How many times more the clicks of neighbouring blocks of rows differ than independent clicks would."""
    if not len(rows) or (blocks := int((rows["label"] > 0).sum()) // _CLICKS_A_BLOCK) < 8:
        return 1.0
    weight, slot = rows["weight"].to_numpy().astype(float), rows["position"].to_numpy()
    clicks, block = weight * rows["label"].to_numpy(), np.arange(len(rows)) * blocks // len(rows)
    expected = weight * (np.bincount(slot, clicks) / np.maximum(np.bincount(slot, weight), 1e-9))[slot]
    stands_for = rows["stands_for"].to_numpy() if "stands_for" in rows else 1
    surprise = np.bincount(block, clicks - expected) / np.sqrt(np.bincount(block, expected * stands_for) + 1e-9)
    return max(1.0, float(np.mean(np.diff(surprise) ** 2) / 2 / (1 + np.sqrt(3 / blocks))))  # less its own noise


def click_level(new: pl.DataFrame, reference: pl.DataFrame) -> float:
    """The clicks over those that the reference's rate in each position would give. Both are `hourly_totals`."""
    usual = reference.group_by("position").agg(rate=pl.col("clicks").sum() / pl.col("views").sum())
    both = new.join(usual, "position")
    return float(both["clicks"].sum()) / max(float((both["views"] * both["rate"]).sum()), 1e-9)


def check_clicks(new: pl.DataFrame, reference: pl.DataFrame, clustered: float = 1.0) -> list[Finding]:
    """Both are `hourly_totals`. Rates are compared position by position, so a change in page length is no change."""
    timed = bool(new["hour"].max() and reference["hour"].max())
    recent = reference.filter(pl.col("hour") > pl.col("hour").max() - REFERENCE_HOURS)
    slots = 1 + int(max(totals["position"].to_numpy().max() for totals in (new, reference)))
    views, clicks = (np.bincount(recent["position"], recent[name], slots) for name in ("views", "clicks"))
    rates = clicks / np.maximum(views, 1e-9)

    def series(totals: pl.DataFrame) -> Series:
        totals = totals.filter(views[totals["position"].to_numpy()] > 0)
        return Series.of(totals, "clicks", totals["views"].to_numpy() * rates[totals["position"].to_numpy()])

    found, past = series(new), series(recent)
    if timed:
        profile = _by_hour_of_day(past)
        found = _as_expected_then(found, series(reference), profile)
        past = past._replace(expected=past.expected * profile[past.hours % 24])
    tolerances = {hours: max(usual, _own_variation(past, hours)) for hours, usual in _TOLERANCES.items()}
    bounds = {hours: (1 / factor, factor) for hours, factor in tolerances.items()}
    doubt = min(
        1.0, float(found.expected[-24:].sum()) / max(float(clicks.sum()), 1e-9)
    )  # the usual rate is an estimate too
    rows, examples = odd_stretches(found, bounds, weight_of_a_click(new) * clustered * (1 + doubt), "click")
    what = "rows have a click rate far from the usual"
    return [Finding(what=what, count=rows, examples=examples, blocking=True)] if examples else []


def _as_expected_then(found: Series, reference: Series, profile: Floats) -> Series:
    """An hour that the reference has too must be as it was there. One older than all of the reference is not judged."""
    places = reference.hours.searchsorted(found.hours).clip(max=len(reference.hours) - 1)
    then = ((reference.observed + 0.01) / (reference.expected + 0.01))[places]
    known = (reference.hours[places] == found.hours) & (np.abs(reference.rows[places] - found.rows) <= found.rows / 10)
    factor = np.where(known, np.maximum(then, 0.05), profile[found.hours % 24])
    judged = found.hours >= reference.hours[0] - REFERENCE_HOURS
    return Series._make(values[judged] for values in found._replace(expected=found.expected * factor))


def _by_hour_of_day(past: Series) -> Floats:
    observed, expected = (np.bincount(past.hours % 24, values, 24) for values in (past.observed, past.expected))
    ratios: Floats = (observed + _PROFILE_PRIOR_CLICKS) / (expected + _PROFILE_PRIOR_CLICKS)
    return ratios


def _own_variation(past: Series, hours: int) -> float:
    """A tolerance for a log whose own rate swings more than most, beyond what chance explains."""
    sums = past.stretches(hours)[1]
    swings = np.abs(np.log((sums.observed + 1) / (sums.expected + 1))) - 1.3 / np.sqrt(sums.expected + 1)
    swings = swings[sums.expected >= 20]
    return float(np.exp(2 * np.quantile(swings, 0.8))) if len(swings) >= 3 * hours else 1.0


def check_pauses(new: pl.DataFrame) -> list[Finding]:
    """Missing rows teach nothing wrong, so this never holds a version back."""
    hours = new["hour"].unique().sort().to_numpy()
    pauses = np.diff(hours)
    long = np.flatnonzero(pauses > max(_LONG_PAUSE_HOURS, 5 * np.median(pauses) if len(pauses) else 0))
    examples = [hours_in_words(hours[i] + 1, hours[i + 1]) for i in long[:MOST_EXAMPLES]]
    return [Finding(what="long stretches of time have no rows", count=len(long), examples=examples)] if examples else []
