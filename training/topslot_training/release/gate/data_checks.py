"""Runs the checks on a log's rows, against what the current version stored or else the log's own earlier rows."""

import time
from collections.abc import Mapping

import numpy as np
import polars as pl

from topslot_training.data.joins.facts import JoinFacts
from topslot_training.data.log import Log
from topslot_training.data.parsed import TYPES, feature_column
from topslot_training.release.current import Current
from topslot_training.stats.bursts import Bursts
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.checks.rates import HOUR, check_clicks, check_conversions, check_pauses
from topslot_training.stats.checks.shape import check_shape
from topslot_training.stats.checks.slices import check_slices

_DAY = 86400
_UNMATCHED_CLICKS = 0.05  # pctr comes out too low by this share, which is about what the level is known to
_LEAP_DAYS = 30


def check_data(
    log: Log,
    rows: pl.DataFrame,
    hourly: pl.DataFrame,
    current: Current | None,
    join: JoinFacts | None,
    bursts: Bursts | None,
    spelled: Mapping[str, Mapping[int, str]],
) -> list[Finding]:
    """`rows` are the log's latest, `hourly` its `hourly_totals`, and `spelled` the text of its common ids."""
    findings = [*_unmatched(join), *_bursts(bursts), *_leap(hourly, current), *check_pauses(hourly)]
    own_end = log.span[1] - min(_DAY, (log.span[1] - log.span[0]) / 3) if log.span else None
    known_until = current.manifest.fitted_until if current and current.manifest.fitted_until else own_end
    if current:
        reference, checked = current.hourly, hourly
    else:
        earlier = pl.col("hour") < (own_end or 0) // HOUR
        reference, checked = hourly.filter(earlier), hourly.filter(~earlier)
    if reference["clicks"].sum() and len(checked):
        findings += check_clicks(checked, reference)
        if current and log.config.columns.conversion:
            findings += check_conversions(checked, reference, current.delay)
    is_new = rows["time"] > known_until if log.span and known_until else None
    stored = current.replay if current else pl.DataFrame()
    if not len(stored) and is_new is not None:
        stored = rows.filter(~is_new)
    new = rows.filter(is_new) if is_new is not None and is_new.any() else rows
    if len(new) and len(stored) and stored["label"].sum():
        features = [f for f in log.source.features if stored.schema.get(feature_column(f.name)) == TYPES[f.form]]
        findings += check_slices(new, stored, features, spelled) + check_shape(new, stored, features)
    return findings


def _unmatched(join: JoinFacts | None) -> list[Finding]:
    if not (join and join.unmatched_clicks):
        return []
    share = join.unmatched_clicks / max(join.clicks, 1)
    what = f"clicks ({share:.0%}) match no row, so their rows were learned as not clicked"
    examples = join.unmatched_examples[:MOST_EXAMPLES] or ["their keys are in no row"]
    return [Finding(what=what, count=join.unmatched_clicks, examples=examples, blocking=share > _UNMATCHED_CLICKS)]


def _bursts(bursts: Bursts | None) -> list[Finding]:
    if not bursts:
        return []
    cells = bursts.largest()
    examples = [f"{extra:,.0f} more than expected in one period" for extra in cells["extra"].head(MOST_EXAMPLES)]
    return [
        Finding(
            what="clicks came in bursts on single ads, and were discounted",
            count=round(cells["extra"].sum()),
            examples=examples,
        )
    ]


def _leap(hourly: pl.DataFrame, current: Current | None) -> list[Finding]:
    """Rows in the future, long after all others. Every later warm start would pass over its own rows as old."""
    before = [current.manifest.fitted_until // HOUR] if current and current.manifest.fitted_until else []
    hours = np.unique(np.append(hourly["hour"].to_numpy(), before))
    leaps = hours[1:][(np.diff(hours) > 24 * _LEAP_DAYS) & (hours[1:] * HOUR > time.time() + _DAY)]
    if not len(leaps) or not (count := int(hourly.filter(pl.col("hour") >= leaps[0])["rows"].sum())):
        return []
    example = f"{(leaps[0] * HOUR - time.time()) / _DAY:,.0f} days from now"
    return [
        Finding(
            what="rows are dated in the future, long after the others", count=count, examples=[example], blocking=True
        )
    ]
