"""Collects a log's evidence about the curve, and decides which of it to believe."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import chdtrc

from topslot.curve import Curve, Source
from topslot.features.text import pair_keys
from topslot.types import Floats
from topslot_training.data.log import Log
from topslot_training.data.spill import gather_rows
from topslot_training.stats.curve.contests import Contests, after_moves, within_cells
from topslot_training.stats.curve.posterior import Posterior, fit_curve, tilt_disagreement

_STRETCH_ROWS = 700_000
_PILOT_ROUNDS = 5
_PILOT_WINS = 5000
_THIN_SPREAD = 0.06
_FEATURES_SLOPE_SPREAD = 0.12
_USABLE_SPREAD: dict[Source, float] = {"randomized": 0.35, "movement": 0.15}
_DISAGREEMENT, _STEEPER = 0.01, 0.1
_REAL_SEGMENT_EFFECT = 0.001
_MOST_SEGMENTS = 12
ALL = ""

NOTES: dict[Source, str] = {
    "randomized": "Measured on the randomised pages.",
    "movement": "Measured on ads that moved between positions. This holds unless the ranker used a signal, "
    "varying from request to request, that also predicts clicks; only randomised pages can check that.",
    "pooled": "Randomised pages and ads that moved between positions agree, and are pooled.",
    "features": "Not identifiable: too few randomised pages, and too few ads that move. The curve is what is "
    "left of the raw CTR once the features have explained what they can, flattened where ads stay in one slot. "
    "It is a guess, and so is the level of pctr: `topslot serve --explore` collects what would settle both.",
    "none": "The log has one position or none, so there is no curve to measure.",
}


@dataclass
class Evidence:
    """Contests by source, then by segment. The segment ALL holds the rows of no named segment."""

    contests: dict[Source, dict[str, Contests]] = field(default_factory=dict)

    def total(self, sources: list[Source], slots: int, segment: str | None = None) -> Floats:
        nothing, found = Contests(np.zeros((slots, slots))), np.zeros((slots, slots))
        for source in sources:
            by_segment = self.contests.get(source, {})
            chosen = [contests for name, contests in by_segment.items() if segment in (None, name)]
            found += sum(chosen, nothing).evidence
        return found

    def add(self, source: Source, segment: str, contests: Contests) -> None:
        by_segment = self.contests.setdefault(source, {})
        by_segment[segment] = by_segment[segment] + contests if segment in by_segment else contests

    @property
    def slots(self) -> int:
        return max((len(c.wins) for by_segment in self.contests.values() for c in by_segment.values()), default=1)


def unit_of(rows: pl.DataFrame) -> pl.Series:
    """The thing whose appeal stays the same wherever it is shown: an ad, for a query if the log names one."""
    if "query" not in rows:
        return rows["ad"].alias("unit")
    return pl.Series("unit", pair_keys(rows["query"].to_numpy(), rows["ad"].to_numpy()))


def collect_evidence(log: Log, evidence: Evidence | None = None) -> Evidence:
    """A long log is taken in stretches of time, each of which fits in memory."""
    evidence, slots = evidence or Evidence(), len(log.views)
    if slots == 1:
        return evidence
    wanted = ["label", "weight", "stands_for", "position", "randomized", "time", "request", "ad", "query", "segment"]
    columns = [name for name in wanted if name in log.sample]
    named = []
    if "segment" in log.sample:
        frequent = log.sample["segment"].value_counts().sort("count", "segment", descending=True)
        named = frequent["segment"].head(_MOST_SEGMENTS).to_list()
    for stretch in gather_rows((log.part(index, columns) for index in range(log.part_count + 1)), _STRETCH_ROWS):
        segment = (
            pl.when(pl.col("segment").is_in(named)).then("segment").otherwise(pl.lit(ALL)) if named else pl.lit(ALL)
        )
        for (name,), rows in stretch.with_columns(segment=segment).group_by("segment", maintain_order=True):
            evidence.add("randomized", str(name), _randomized(log, rows.filter("randomized"), slots))
            if "ad" in rows:
                known = evidence.total(["movement"], max(slots, evidence.slots))[:slots, :slots]
                evidence.add("movement", str(name), _movement(log, rows.filter(~pl.col("randomized")), known))
    return evidence


def _randomized(log: Log, rows: pl.DataFrame, slots: int) -> Contests:
    """Pages are compared with others of their length, unless down-sampling has hidden it."""
    columns = log.config.columns
    whole_pages = columns.request and not (columns.weight or columns.impressions)
    return within_cells(rows, pl.col("position").max().over("request") if whole_pages else pl.lit(0), slots)


def _moving(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows of units that were shown at several positions, with a `unit` column."""
    rows, position = rows.with_columns(unit_of(rows)), pl.col("position")
    moved = rows.group_by("unit").agg(moved=position.min() < position.max()).filter("moved")
    return rows.filter(pl.col("unit").is_in(moved["unit"].implode()))


def _movement(log: Log, rows: pl.DataFrame, known: Floats) -> Contests:
    """`known` holds the wins so far. Once there are many, they are pilot enough."""
    slots, columns, rows = len(known), log.config.columns, _moving(rows)
    if not columns.time or not len(rows):
        return within_cells(rows, pl.col("unit"), slots)
    if columns.impressions:  # counts have no order inside their period
        return within_cells(rows, pl.struct("unit", "time"), slots)
    rows = rows.sort("time", "request").sort("unit", maintain_order=True)  # twice as fast as one sort by all three
    contests = Contests(0 * known)
    for _ in range(1 if known.sum() > _PILOT_WINS else _PILOT_ROUNDS):
        contests = after_moves(rows, slots, np.exp(fit_curve(known + contests.evidence).mean))
    return contests


def _typical_spread(log: Log, found: Posterior) -> float:
    """Of the slots below the top, each weighted by its clicks."""
    return float(np.average(found.spread[1 : len(log.views)], weights=log.clicks[1:] + 1e-9))


def estimates(log: Log, evidence: Evidence) -> dict[Source, Posterior]:
    """Each source's own curve, if it has enough to say about the slots that the log uses most."""
    slots = max(evidence.slots, len(log.views))
    alone = {source: fit_curve(evidence.total([source], slots)) for source in _USABLE_SPREAD if len(log.views) > 1}
    return {source: found for source, found in alone.items() if _typical_spread(log, found) < _USABLE_SPREAD[source]}


def _stuck_share(rows: pl.DataFrame) -> float:
    """The share of rows whose unit never moves.

    For those, a ranker's good choices pass for position. The truth lies between the features' curve and a flat one,
    and halfway does the least harm.
    """
    return 1 - len(_moving(rows)) / len(rows) if "ad" in rows else 0.0


def decide(log: Log, evidence: Evidence, from_features: Callable[[int], Posterior]) -> Curve:
    slots = max(evidence.slots, len(log.views))
    sources, note = list(estimates(log, evidence)), ""
    if not sources and np.count_nonzero(log.views) == 1:
        flat = Posterior(np.zeros(slots), np.zeros(slots))
        return Curve(identifiable=False, source="none", positions=flat.points(), note=NOTES["none"])
    if not sources:
        little = evidence.total(list(_USABLE_SPREAD), slots)
        doubt = _stuck_share(log.sample) / 2
        guess = fit_curve(little, (1 - doubt) * from_features(slots).mean, _FEATURES_SLOPE_SPREAD + doubt / 2)
        return Curve(identifiable=False, source="features", positions=guess.points(), note=NOTES["features"])
    if len(sources) > 1:
        both = [evidence.total([source], slots) for source in sources]
        # A private signal can only make moving ads' curve too steep, so less proof is asked of that.
        steeper = fit_curve(both[1]).mean.sum() < fit_curve(both[0]).mean.sum()
        if chdtrc(1, tilt_disagreement(both, fit_curve(both[0] + both[1]))) < (_STEEPER if steeper else _DISAGREEMENT):
            sources = ["randomized"]
            note = " Ads that moved give another curve, as when the ranker uses a signal that the log lacks."
    source = "pooled" if len(sources) > 1 else sources[0]
    overall = fit_curve(evidence.total(sources, slots))
    if source == "movement" and _typical_spread(log, overall) > _THIN_SPREAD:
        overall = fit_curve(evidence.total(sources, slots), from_features(slots).mean, _FEATURES_SLOPE_SPREAD)
        note = " Few moved, so the curve leans on what the features suggest."
    segments = by_segment(evidence, sources, overall)
    return Curve(
        identifiable=True,
        source=source,
        positions=overall.points(),
        note=NOTES[source] + note,
        segment=log.config.columns.segment if segments else None,
        segments={name: found.points() for name, found in segments.items()},
    )


def by_segment(evidence: Evidence, sources: list[Source], overall: Posterior) -> dict[str, Posterior]:
    """A curve for each segment, or none if their differences could be chance."""
    names = sorted({name for source in sources for name in evidence.contests[source]} - {ALL})
    wins = {name: evidence.total(sources, len(overall.mean), name) for name in names}
    if len(names) < 2 or chdtrc(len(names) - 1, tilt_disagreement(list(wins.values()), overall)) > _REAL_SEGMENT_EFFECT:
        return {}
    return {name: fit_curve(wins[name], around=overall.mean) for name in names}
