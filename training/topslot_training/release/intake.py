"""From an opened log to checked rows that are ready to be learned, with those that a warm start brings along."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from topslot.types import Floats
from topslot_training.data.joins.opening import OpenedLog
from topslot_training.data.leaks import refuse_leaks
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log, require_clicks
from topslot_training.data.other_version import OtherVersion
from topslot_training.data.rows import Carried
from topslot_training.data.sizes import Sizes
from topslot_training.methods.conversion.clicks import collect_clicks, late_conversions
from topslot_training.methods.conversion.gaps import find_gaps
from topslot_training.methods.conversion.outcomes import require_outcomes
from topslot_training.methods.prepared import rough_examination
from topslot_training.methods.state import History, Totals, WarmStartState
from topslot_training.release.current import Current
from topslot_training.release.gate.data_checks import check_join, check_orders, check_rows, check_tables
from topslot_training.release.probe import common_values, spellings
from topslot_training.release.warm_start import earlier_state, learned_rows
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.runtime.progress import say
from topslot_training.stats.bursts import AdCounts, Bursts, find_bursts
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.checks.rates import KEPT_HOURS, TOTALLED, hourly_totals
from topslot_training.stats.checks.scan import HOUR, hours_in_words


@dataclass(frozen=True)
class Intake:
    """What training starts from."""

    new: Log
    """The rows of this run's files, as they were logged."""
    log: Log
    """Those to learn from: with a warm start's replayed rows, and with bursts of clicks discounted."""
    history: History
    earlier: WarmStartState | None
    clicks: pl.DataFrame | None
    """For the outcome towers, if the log has outcomes."""
    until: float | None
    """Up to when conversions are known."""
    totals: Totals
    findings: list[Finding]
    common_values: dict[str, Counter[str]]


def take_in(
    opened: OpenedLog,
    group: ProcessGroup = ALONE,
    current: Current | None = None,
    warm_start: bool = False,
    sizes: Sizes | None = None,
    carried: Sequence[Carried] = (),
) -> Intake:
    new = _read(opened, group, current, warm_start, sizes, carried)
    new.findings.counts.update(opened.join.left_out if opened.join else {})
    late = late_conversions(new, opened.join)
    earlier = earlier_state(current, new, late) if current and warm_start else None
    log = new.after(earlier.replay) if earlier else new
    require_clicks(log)
    refuse_leaks(new)
    say(f"{new.rows:,} rows, {new.clicks.sum():,.0f} clicks, {len(new.views)} position{'s' * (len(new.views) > 1)}")
    history = History(new.rows, float(new.views.sum()), float(new.clicks.sum()), new.span)
    history = earlier.history + history if earlier else history
    ads = _ad_counts(new, history, earlier, rough_examination(log))
    log, clicks, findings = _mended(log, find_bursts(ads, new.span[0]) if ads and new.span else None, earlier)
    own_rows = (rows.filter(~pl.col("replayed")) for rows in log.batches(log.own("replayed", *TOTALLED)))
    hourly = hourly_totals(own_rows, late.until, group)
    common = common_values(new)
    findings += check_join(opened.join, hourly, current) + check_rows(log, hourly, current, spellings(common))
    findings += check_orders(clicks, late.until, current) + check_tables(new, current)
    for finding in findings:
        say(f"{finding.count:,} {finding.what}: {'; '.join(finding.examples)}".removesuffix(": "))
    if clicks is not None:
        require_outcomes(clicks, log.config)
    hourly = pl.concat([earlier.totals.hourly, hourly]) if earlier and len(earlier.totals.hourly) else hourly
    totals = Totals(
        hourly.filter(pl.col("hour") > pl.col("hour").max() - KEPT_HOURS), ads.kept() if ads else pl.DataFrame()
    )
    return Intake(new, log, history, earlier, clicks, late.until, totals, findings, common)


def _read(
    opened: OpenedLog,
    group: ProcessGroup,
    current: Current | None,
    warm_start: bool,
    sizes: Sizes | None,
    carried: Sequence[Carried],
) -> Log:
    files, config = opened.files, opened.config
    if current and warm_start:
        amend = {name: table.with_refreshed_rows for name, table in current.tables.items()}
        schema, learned = current.manifest.encoder, learned_rows(current)
        return read_log(files, config, group, schema=schema, amend=amend, learned=learned, sizes=sizes)
    other = OtherVersion(current.scorer, config.features.declared()) if current and group.size == 1 else None
    carried = [*carried, *(other.columns(files, strict=False) if other else ())]
    return read_log(files, config, group, carried=carried, sizes=sizes)


def _mended(
    log: Log, bursts: Bursts | None, earlier: WarmStartState | None
) -> tuple[Log, pl.DataFrame | None, list[Finding]]:
    """The log and its clicks, with bursts discounted and without what missing days of orders would teach."""
    findings = []
    if bursts:
        log, extra = log.reweighted(bursts.discount), bursts.extra_clicks()
        examples = [f"{clicks:,.0f} more than expected in one period" for clicks in extra.head(MOST_EXAMPLES)]
        what = "clicks came in bursts on single ads, and were discounted"
        findings.append(Finding(what=what, count=round(extra.sum()), examples=examples))
    if not log.config.outcome:
        return log, None, findings
    clicks = collect_clicks(log, earlier.clicks if earlier else None)
    if (gaps := find_gaps(clicks)).spans:
        log, clicks = log.reweighted(gaps.censor), gaps.censor(clicks)
        examples = [hours_in_words(start / HOUR, end / HOUR) for start, end in gaps.spans[:MOST_EXAMPLES]]
        what = "stretch(es) of time lack their conversions, so earlier clicks count as seen only until then"
        findings.append(Finding(what=what, count=len(gaps.spans), examples=examples))
    return log, clicks, findings


def _ad_counts(new: Log, history: History, earlier: WarmStartState | None, examination: Floats) -> AdCounts | None:
    if not (new.span and history.span and new.config.columns.ad):
        return None
    batches = new.batches(new.own("ad", "query", "time", "position", "weight", "label"))
    return AdCounts.of(batches, earlier.totals.ads if earlier else pl.DataFrame(), history.span, examination, new.group)
