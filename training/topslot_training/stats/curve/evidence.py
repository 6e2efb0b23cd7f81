"""Collects a log's win counts, by their source and by segment."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from topslot.curve import Source
from topslot.features.text import mixed, pair_keys
from topslot.types import Floats
from topslot_training.data.log import Log
from topslot_training.data.spill import gather_rows
from topslot_training.stats.curve.movement import Movement
from topslot_training.stats.curve.posterior import fit_curve
from topslot_training.stats.curve.wins import Wins, within_cells

_STRETCH_ROWS = 700_000  # held in memory at a time. Longer stretches see more of each ad's moves.
_FIRST_ESTIMATE_ROUNDS = 5
_ENOUGH_WINS = 5000  # with this many from earlier stretches, their curve serves as the first estimate
_MOST_SEGMENTS = 12
_COLUMNS = ("label", "weight", "stands_for", "position", "randomized", "time", "request", "ad", "query", "segment")
OTHERS = ""
"""The segment of the rows that belong to no named one."""


@dataclass(frozen=True)
class Evidence:
    """Win counts by source and segment. A segment's matrix is as large as that segment has slots."""

    wins: dict[tuple[Source, str], Wins] = field(default_factory=dict)

    def __add__(self, other: Evidence) -> Evidence:
        nothing = Wins.none(0)
        return Evidence(
            {key: self.wins.get(key, nothing) + other.wins.get(key, nothing) for key in self.wins | other.wins}
        )

    def __mul__(self, share: float) -> Evidence:
        return Evidence({key: wins * share for key, wins in self.wins.items()})

    def discounted(self, source: Source, share: float) -> Evidence:
        """With only this share of one source's win counts."""
        return Evidence({key: wins * share if key[0] == source else wins for key, wins in self.wins.items()})

    @property
    def segments(self) -> list[str]:
        return sorted({segment for _, segment in self.wins} - {OTHERS})

    def slots(self, segment: str | None = None) -> int:
        return max((len(wins.counts) for (_, name), wins in self.wins.items() if segment in (None, name)), default=1)

    def total(self, sources: list[Source], slots: int, segment: str | None = None) -> Floats:
        """Effective win counts as [loser, winner], of one segment or of all."""
        found = np.zeros((slots, slots))
        for source in sources:
            chosen = [wins for (kind, name), wins in self.wins.items() if kind == source and segment in (None, name)]
            found += sum(chosen, Wins.none(slots)).effective[:slots, :slots]
        return found


def unit_of(rows: pl.DataFrame) -> pl.Series:
    """The thing whose relevance stays the same wherever it is shown: an ad, for a query if the log names one."""
    if "query" not in rows:
        return rows["ad"].alias("unit")
    return pl.Series("unit", pair_keys(rows["query"].to_numpy(), rows["ad"].to_numpy()))


def collect_evidence(log: Log) -> Evidence:
    """A long log is taken in stretches of time, each of which fits in memory."""
    evidence, named = Evidence(), []
    if len(log.views) == 1:
        return evidence
    if "segment" in log.sample:
        frequent = log.sample["segment"].value_counts().sort("count", "segment", descending=True)
        named = frequent["segment"].head(_MOST_SEGMENTS).to_list()
    for stretch in log.group.ahead(gather_rows(log.parts(log.own(*_COLUMNS)), _STRETCH_ROWS)):
        for name, rows, slots in segments_in(stretch, named):
            found: dict[Source, Wins] = {"randomized": _randomized(log, rows.filter("randomized"), slots)}
            if "ad" in rows:
                found["movement"] = movement_wins(log, rows, evidence.total(["movement"], slots, name))
            evidence += Evidence({(source, name): wins for source, wins in found.items()})
    return evidence


def segments_in(rows: pl.DataFrame, named: list[str]) -> Iterator[tuple[str, pl.DataFrame, int]]:
    """Each segment's name, rows and number of slots."""
    segment = (
        pl.when(pl.col("segment").is_in(named)).then("segment").otherwise(pl.lit(OTHERS)) if named else pl.lit(OTHERS)
    )
    for (name,), own in rows.with_columns(segment=segment).group_by("segment", maintain_order=True):
        yield str(name), own, int(own["position"].to_numpy().max())


def _randomized(log: Log, rows: pl.DataFrame, slots: int) -> Wins:
    """Pages are compared with others of their length, unless down-sampling has hidden it."""
    columns = log.config.columns
    whole_pages = columns.request and not (columns.weight or columns.impressions)
    return within_cells(rows, pl.col("position").max().over("request") if whole_pages else pl.lit(0), slots)


def moving(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows of units that were shown at several positions, with a `unit` column."""
    rows, position = rows.with_columns(unit_of(rows)), pl.col("position")
    moved = rows.group_by("unit").agg(moved=position.min() < position.max()).filter("moved")
    return rows.filter(pl.col("unit").is_in(moved["unit"].implode()))


def movement_wins(log: Log, rows: pl.DataFrame, known: Floats) -> Wins:
    """`known` holds the win counts of earlier stretches. The rows are oldest first, and the ranks share their units."""
    slots, columns, group = len(known), log.config.columns, log.group
    own = mixed(unit_of(rows).to_numpy()) % np.uint64(group.size) == group.rank if group.size > 1 else True
    rows = moving(rows.filter(~pl.col("randomized"), own))

    def of_all_ranks(wins: Wins) -> Wins:
        return Wins(group.all_reduce(wins.counts), group.total(wins.variance))

    if not columns.time or columns.impressions:  # counts have no order inside their period
        return of_all_ranks(within_cells(rows, pl.struct("unit", "time") if columns.time else pl.col("unit"), slots))
    movement, wins = Movement.of(rows.sort("unit", maintain_order=True), slots) if len(rows) else None, Wins.none(slots)
    for _ in range(1 if known.sum() > _ENOUGH_WINS else _FIRST_ESTIMATE_ROUNDS):
        curve = np.exp(fit_curve(known + wins.effective).mean)
        wins = of_all_ranks(movement.wins(curve) if movement else Wins.none(slots))
    return wins
