"""Runs the checks on a log's rows, against what the current version stored or else the log's own earlier rows."""

import time

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot_training.data.joins.facts import JoinFacts
from topslot_training.data.log import Log
from topslot_training.data.parsed import TYPES, feature_column
from topslot_training.data.table_stamps import stamps_of
from topslot_training.release.current import Current
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.checks.conversions import check_arrivals, check_conversions
from topslot_training.stats.checks.rates import check_clicks, check_pauses, click_level, clustering
from topslot_training.stats.checks.scan import HOUR
from topslot_training.stats.checks.shape import check_shape
from topslot_training.stats.checks.slices import Spellings, check_conversion_slices, check_slices

_DAY = 86400
_UNMATCHED_CLICKS = 0.05  # pctr comes out too low by this share, which is about what the level is known to
_LEAP_DAYS = 30


def check_rows(log: Log, hourly: pl.DataFrame, current: Current | None, spelled: Spellings) -> list[Finding]:
    """`hourly` has the `hourly_totals` of the log's own rows. Every rank must call this, since it gathers rows."""
    since = log.group.total(_new_since(log, current) if log.group.leads else 0.0)
    new, own_earlier = _split(log, hourly, since)
    stored = current.replay if current and len(current.replay) else own_earlier
    is_new = pl.col("hour") >= np.floor(since / HOUR)
    reference, checked = (current.hourly, hourly) if current else (hourly.filter(~is_new), hourly.filter(is_new))
    findings, converts = [*_leap(hourly, current), *check_pauses(hourly)], bool(log.config.columns.conversion)
    if reference["clicks"].sum() and len(checked):
        findings += check_clicks(checked, reference, clustering(stored))
        findings += check_conversions(checked, reference, current.delay) if current and converts else []
    if len(new) and len(stored):
        features = _shared_features(log, stored, current)
        findings += check_slices(new, stored, features, spelled) + check_shape(new, stored, features)
        if converts and "event_key" in stored:
            findings += check_conversion_slices(new, stored, features, spelled)
    return findings


def check_orders(clicks: pl.DataFrame | None, until: float | None, current: Current | None) -> list[Finding]:
    """`clicks` are all that outcomes are learned from, and their conversions are known `until` then."""
    if clicks is None or "conversion_time" not in clicks or not (current and current.delay):
        return []
    since = current.manifest.fitted_until
    return check_arrivals(clicks, since, until, current.delay) if since and until and until > since else []


def check_join(join: JoinFacts | None, hourly: pl.DataFrame, current: Current | None) -> list[Finding]:
    """Without times, a click that matches no row may belong to other files. The rows' own click rate then decides."""
    if not (join and join.unmatched_clicks):
        return []
    share = join.unmatched_clicks / max(join.clicks, 1)
    examples = join.unmatched_examples[:MOST_EXAMPLES] or ["their keys are in no row"]
    timed = join.span and hourly["hour"].max()
    if current and not timed and click_level(hourly, current.hourly) > np.sqrt(1 - share):  # nearer 1 than 1 - share
        what = "clicks match no row, and seem to belong to other files, since these rows have their usual clicks"
        return [Finding(what=what, count=join.unmatched_clicks, examples=examples)]
    what = f"clicks ({share:.0%}) match no row, so their rows were learned as not clicked"
    return [Finding(what=what, count=join.unmatched_clicks, examples=examples, blocking=share > _UNMATCHED_CLICKS)]


def check_tables(log: Log, current: Current | None) -> list[Finding]:
    """Refreshed rows that this version lacks. Retired ads look alike, so they hold nothing back."""
    findings = []
    for table in log.source.tables:
        if current and (before := current.tables.get(name := table.schema.name)):
            absent = before.stamps.filter("refreshed").join(table.keys, on="key", how="anti")
            lost = pl.concat([absent, before.ahead_of(table)]).join(
                stamps_of(table).filter("refreshed"), on="key", how="anti"
            )
            if len(lost):
                what = f"refreshed rows of table `{name}` are not in the config's files, so this version lacks them"
                findings.append(Finding(what=what, count=lost["key"].n_unique(), examples=[]))
    return findings


def _new_since(log: Log, current: Current | None) -> float:
    """The current version's end; or without one, the start of the log's last day or third."""
    if not log.span:
        return -np.inf
    first, last = log.span
    if current and current.manifest.fitted_until:
        return current.manifest.fitted_until if current.manifest.fitted_until < last else last - _DAY
    return last - min(_DAY, (last - first) / 3)


def _split(log: Log, hourly: pl.DataFrame, since: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows after `since`, or a uniform sample of them, and some of those before. Both are oldest first."""
    own = log.sample.filter(~pl.col("replayed"))
    if not log.span:
        return own.sort("request"), own.clear()
    most, is_new = 2 * log.sizes.replay, (pl.col("time") > since) & ~pl.col("replayed")
    if (count := int(hourly.filter(pl.col("hour") >= np.floor(since / HOUR))["rows"].sum())) <= most:
        new = log.tail(count).filter(is_new)
    else:
        drawn = pl.col("draw") <= int(most / count * 2.0**63) * 2
        new = log.group.all_gather(pl.concat(rows.filter(is_new, drawn) for rows in log.batches())).sort("time", "draw")
    return new, own.filter(~is_new).sort("time", "draw")


def _shared_features(log: Log, stored: pl.DataFrame, current: Current | None) -> list[Feature]:
    """Those that the stored rows have too, as the current version knows them."""
    known = {(f.name, f.kind): f for f in current.manifest.encoder.features} if current else {}
    shared = (f for f in log.source.features if stored.schema.get(feature_column(f.name)) == TYPES[f.form])
    return [known.get((f.name, f.kind), f) for f in shared]


def _leap(hourly: pl.DataFrame, current: Current | None) -> list[Finding]:
    """Rows long after all others. If their clock is wrong, every later warm start passes over its own rows as old."""
    before = [current.manifest.fitted_until // HOUR] if current and current.manifest.fitted_until else []
    hours = np.unique(np.append(hourly["hour"].to_numpy(), before))
    pauses = np.diff(hours) / 24
    leaps = np.flatnonzero((pauses > _LEAP_DAYS) & (hours[1:] * HOUR > time.time() + _DAY))
    if not len(leaps) or not (count := int(hourly.filter(pl.col("hour") > hours[leaps[0]])["rows"].sum())):
        return []
    example = f"{pauses[leaps[0]]:,.0f} days after the rows before them"
    return [Finding(what="rows are dated in the future", count=count, examples=[example], blocking=True)]
