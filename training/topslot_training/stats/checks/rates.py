"""Click and conversion rates over time: an outage, a flood, a file of another day."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.stats.checks import MOST_EXAMPLES, Finding, deviations
from topslot_training.stats.delay import Delay

HOUR = 3600
KEPT_HOURS = 90 * 24
_REFERENCE_HOURS = 14 * 24
_DEVIATIONS = 4.2  # over the few hundred stretches of a week, chance reaches this about once in a hundred runs
_CLICK_TOLERANCES = {1: 2.5, 2: 2.2, 4: 2.0, 8: 1.7, 12: 1.43, 24: 1.43, 72: 1.43}
"""By a stretch's hours, the factor by which its click rate may be off. A weekend or a sale stays within these."""
_CONVERSION_TOLERANCES = {6: 3.0, 12: 1.8, 24: 1.67, 72: 1.67}
_CONVERSION_RISE = 5.0  # a promotion can multiply orders, so only a far larger rise is taken for a fault
_IMPLAUSIBLE_CONVERSION_RATE = 0.7
_PROFILE_PRIOR_CLICKS = 100.0  # shrinks the usual rate at each hour of the day
_LONG_PAUSE_HOURS = 12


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
    return (
        group.all_gather(pl.concat(parts))
        .group_by("hour", "position")
        .sum()
        .with_columns(age=age)
        .sort("hour", "position")
    )


class Series(NamedTuple):
    """[hour], for the hours that have rows."""

    hours: Ints
    rows: Floats
    observed: Floats
    expected: Floats

    @classmethod
    def of(cls, totals: pl.DataFrame, observed: str, expected: Floats) -> "Series":
        sums = totals.select("hour", "rows", observed, expected=expected).group_by("hour").sum().sort("hour")
        return cls(*(column.to_numpy() for column in sums.iter_columns()))

    def stretches(self, hours: int) -> tuple[Ints, "Series"]:
        """For the stretch that begins at each hour: where it ends among the hours, and its sums."""
        ends = self.hours.searchsorted(self.hours + hours)
        running = (np.append(0, values.cumsum()) for values in self[1:])
        return ends, Series(self.hours, *(sums[ends] - sums[:-1] for sums in running))


def check_clicks(new: pl.DataFrame, reference: pl.DataFrame) -> list[Finding]:
    """Both are `hourly_totals`. Rates are compared position by position, so a change in page length is no change."""
    timed = bool(new["hour"].max() and reference["hour"].max())
    recent = reference.filter(pl.col("hour") > pl.col("hour").max() - _REFERENCE_HOURS)
    views, clicks = (
        np.bincount(
            recent["position"],
            recent[name],
            1 + int(max(new["position"].to_numpy().max(), reference["position"].to_numpy().max())),
        )
        for name in ("views", "clicks")
    )
    rates = clicks / np.maximum(views, 1e-9)

    def series(totals: pl.DataFrame) -> Series:
        totals = totals.filter(views[totals["position"].to_numpy()] > 0)
        return Series.of(totals, "clicks", totals["views"].to_numpy() * rates[totals["position"].to_numpy()])

    found, past = series(new), series(recent)
    if timed:
        found, past = (
            _as_expected_then(found, series(reference), past),
            past._replace(expected=past.expected * _by_hour_of_day(past)[past.hours % 24]),
        )
    tolerances = {hours: max(usual, _own_variation(past, hours)) for hours, usual in _CLICK_TOLERANCES.items()}
    bounds = {hours: (1 / factor, factor) for hours, factor in tolerances.items()}
    return _scan(
        found, bounds, _dispersion(new) + found.observed.sum() / max(clicks.sum(), 1) * (not timed), timed, "click"
    )


def _as_expected_then(found: Series, reference: Series, recent: Series) -> Series:
    """An hour that the reference has too must be as it was there. One older than all of the reference is not judged."""
    places = reference.hours.searchsorted(found.hours).clip(max=len(reference.hours) - 1)
    then = ((reference.observed + 0.01) / (reference.expected + 0.01))[places]
    known = (reference.hours[places] == found.hours) & (reference.rows[places] >= 0.9 * found.rows)
    factor = np.where(known, np.maximum(then, 0.05), _by_hour_of_day(recent)[found.hours % 24])
    judged = found.hours >= reference.hours[0] - _REFERENCE_HOURS
    return Series._make(values[judged] for values in found._replace(expected=found.expected * factor))


def _by_hour_of_day(past: Series) -> Floats:
    observed, expected = (np.bincount(past.hours % 24, values, 24) for values in (past.observed, past.expected))
    ratios: Floats = (observed + _PROFILE_PRIOR_CLICKS) / (expected + _PROFILE_PRIOR_CLICKS)
    return ratios


def _own_variation(past: Series, hours: int) -> float:
    """A tolerance for a log whose own rate swings more than most, beyond what chance explains."""
    sums = past.stretches(hours)[1]
    errors = (np.abs(np.log((sums.observed + 1) / (sums.expected + 1))) - 1.3 / np.sqrt(sums.expected + 1))[
        sums.expected >= 20
    ]
    return float(np.exp(2 * np.quantile(errors, 0.8))) if len(errors) >= 3 * hours else 1.0


def _dispersion(totals: pl.DataFrame) -> float:
    return (
        max(float(totals["noise"].sum()) / max(float(totals["clicks"].sum()), 1e-9), 1e-9)
        if totals["clicks"].sum()
        else 1.0
    )


def check_conversions(new: pl.DataFrame, reference: pl.DataFrame, delay: Delay | None) -> list[Finding]:
    """Each click counts for as much as its age allows, by the current version's `delay`."""

    def matured(totals: pl.DataFrame) -> Floats:
        maturity = delay.model_copy(update={"window": None}).share_by(totals["age"].to_numpy()) if delay else 1.0
        return np.asarray(totals["clicks"].to_numpy() * maturity)

    recent = reference.filter(pl.col("hour") > pl.col("hour").max() - _REFERENCE_HOURS)
    if not (known := float(recent["conversions"].sum())):
        return []
    rate = min(1.0, known / matured(recent).sum())
    rise = float(np.clip(_IMPLAUSIBLE_CONVERSION_RATE / rate, 2, _CONVERSION_RISE))
    found = Series.of(new, "conversions", matured(new) * rate)
    bounds = {hours: (1 / fall, rise) for hours, fall in _CONVERSION_TOLERANCES.items()}
    dispersion = _dispersion(new) * (
        1 + min(1.0, found.expected[-24:].sum() / known)
    )  # the usual rate is an estimate too
    return _scan(found, bounds, dispersion, bool(new["hour"].max()), "conversion")


def _scan(
    found: Series, bounds: dict[int, tuple[float, float]], dispersion: float, timed: bool, event: str
) -> list[Finding]:
    """Looks at every stretch of each length in `bounds`, which holds the least and the most ratio that is tolerated."""
    odd, worst = np.zeros(len(found.hours), np.bool_), []
    for hours, (least, most) in bounds.items() if len(found.hours) else ():
        ends, sums = found.stretches(hours)
        ratio, errors = (
            sums.observed / np.maximum(sums.expected, 1e-9),
            deviations(sums.observed, sums.expected) / dispersion**0.5,
        )
        long_enough = (ends - np.arange(len(ends)) > hours / 2) | (hours == min(bounds)) | (not timed)
        for start in np.flatnonzero(((ratio < least) | (ratio > most)) & (errors > _DEVIATIONS) & long_enough):
            odd[start : ends[start]] = True
            worst.append((errors[start], start, ends[start], sums.observed[start], sums.expected[start]))
    examples: list[str] = []
    covered = np.zeros_like(odd)
    for _, start, end, observed, expected in sorted(worst, reverse=True):
        if not covered[start:end].any() and len(examples) < MOST_EXAMPLES:
            covered[start:end] = True
            when = f"from {_hour(found.hours[start])} to {_hour(found.hours[end - 1] + 1)} UTC, " if timed else ""
            examples.append(f"{when}{observed:,.0f} {event}s where about {expected:,.0f} were expected")
    what = f"rows have a {event} rate far from the usual"
    return [Finding(what=what, count=int(found.rows[odd].sum()), examples=examples, blocking=True)] if examples else []


def check_pauses(new: pl.DataFrame) -> list[Finding]:
    """Missing rows teach nothing wrong, so this never holds a version back."""
    hours = new["hour"].unique().sort().to_numpy()
    pauses = np.diff(hours)
    long = np.flatnonzero(pauses > max(_LONG_PAUSE_HOURS, 5 * np.median(pauses) if len(pauses) else 0))
    examples = [f"{_hour(hours[i] + 1)} to {_hour(hours[i + 1])} UTC" for i in long[:MOST_EXAMPLES]]
    return [Finding(what="long stretches of time have no rows", count=len(long), examples=examples)] if examples else []


def _hour(hour: int) -> str:
    return f"{datetime.fromtimestamp(np.clip(int(hour) * HOUR, -6e10, 2e11), UTC):%Y-%m-%d %H:%M}"
