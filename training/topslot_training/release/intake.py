"""From an opened log to checked rows that are ready to be learned, with those that a warm start brings along."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from topslot_training.data.joins.opening import OpenedLog
from topslot_training.data.leaks import refuse_leaks
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log, require_clicks
from topslot_training.data.other_version import OtherVersion
from topslot_training.data.rows import Carried
from topslot_training.data.sizes import Sizes
from topslot_training.methods.conversion.clicks import collect_clicks, late_conversions
from topslot_training.methods.conversion.outcomes import require_outcomes
from topslot_training.methods.prepared import rough_examination
from topslot_training.methods.state import History, WarmStartState
from topslot_training.release.current import Current
from topslot_training.release.gate.data_checks import check_data
from topslot_training.release.probe import common_values, spellings
from topslot_training.release.warm_start import earlier_state, learned_rows
from topslot_training.runtime.process_group import ALONE, ProcessGroup
from topslot_training.runtime.progress import say
from topslot_training.stats.bursts import Bursts, find_bursts
from topslot_training.stats.checks import Finding
from topslot_training.stats.checks.rates import KEPT_HOURS, hourly_totals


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
    hourly: pl.DataFrame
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
    late = late_conversions(new, opened.join)
    earlier = earlier_state(current, new, late) if current and warm_start else None
    log = new.after(earlier.replay) if earlier else new
    require_clicks(log)
    refuse_leaks(new)
    say(f"{new.rows:,} rows, {new.clicks.sum():,.0f} clicks, {len(new.views)} positions")
    if bursts := _bursts(log):
        log = log.reweighted(bursts.discount)
    own = (rows.filter(~pl.col("replayed")) for rows in log.batches())
    hourly, common = hourly_totals(own, late.until, group), common_values(new)
    latest = log.tail(2 * log.sizes.replay).filter(~pl.col("replayed"))
    findings = check_data(new, latest, hourly, current, opened.join, bursts, spellings(common))
    for finding in findings:
        say(f"{finding.count:,} {finding.what}: {'; '.join(finding.examples)}")
    clicks = collect_clicks(log, earlier.clicks if earlier else None) if log.config.outcome else None
    if clicks is not None:
        require_outcomes(clicks, log.config)
    history = History(new.rows, float(new.views.sum()), float(new.clicks.sum()), new.span)
    if earlier:
        history, hourly = (
            earlier.history + history,
            pl.concat([earlier.hourly, hourly]) if len(earlier.hourly) else hourly,
        )
    hourly = hourly.filter(pl.col("hour") > pl.col("hour").max() - KEPT_HOURS)
    return Intake(new, log, history, earlier, clicks, late.until, hourly, findings, common)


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
        top = 1 if opened.decisions else current.manifest.training["top_position"]
        return read_log(
            files, config, group, schema=current.manifest.encoder, top=top, learned=learned_rows(current), sizes=sizes
        )
    other = OtherVersion(current.scorer, config.features.declared()) if current and group.size == 1 else None
    carried = [*carried, *(other.columns(files, strict=False) if other else ())]
    return read_log(files, config, group, carried=carried, sizes=sizes)


def _bursts(log: Log) -> Bursts | None:
    if not (log.span and log.config.columns.ad):
        return None
    columns = [name for name in ("ad", "query", "time", "position", "weight", "label") if name in log.sample]
    batches = (log.stored.read(index, columns) for index in log.stored.indexes)
    return find_bursts(batches, log.span, rough_examination(log), log.group)
