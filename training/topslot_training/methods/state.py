"""What one run of training hands on to the next."""

from dataclasses import dataclass

import polars as pl

from topslot.types import Arrays, Floats, Ints
from topslot_training.data.encoding import Encoding
from topslot_training.stats.curve.evidence import Evidence
from topslot_training.stats.effects.posterior import Posterior, Structure, moved_rows

_GROWTH_FOR_A_NEW_SEARCH = 3  # a search on more rows finds more, but shakes every score, so it must be worth that


@dataclass(frozen=True)
class History:
    """All rows that a version has learned from, over all its warm starts."""

    rows: int = 0
    views: float = 0.0
    clicks: float = 0.0
    span: tuple[float, float] | None = None

    def __add__(self, later: History) -> History:
        span = (self.span[0], later.span[1]) if self.span and later.span else later.span
        return History(self.rows + later.rows, self.views + later.views, self.clicks + later.clicks, span)


@dataclass(frozen=True)
class Totals:
    """What the next run's rows are checked against."""

    hourly: pl.DataFrame
    """By hour and position."""
    ads: pl.DataFrame
    """By ad and period, for telling bursts from ads that are good."""


@dataclass(frozen=True)
class OutcomePrior:
    """Each id's effect on the outcome, as known from clicks that are no longer at hand."""

    mean: Floats
    """[vocabulary row]"""
    certainty: Floats
    variances: dict[str, float]

    def moved(self, new_rows: Ints, vocabulary_rows: int) -> OutcomePrior:
        mean, certainty = (moved_rows(values, new_rows, vocabulary_rows) for values in (self.mean, self.certainty))
        return OutcomePrior(mean, certainty, self.variances)


@dataclass(frozen=True)
class WarmStartState:
    """The latest rows are kept whole, to be fitted again with the new ones. Older rows are kept as what they taught."""

    history: History
    replay: pl.DataFrame
    """Those latest rows, as `Log` gave them."""
    clicks: pl.DataFrame
    """A sample of the clicked rows that reaches further back, for the outcomes."""
    totals: Totals
    encoding: Encoding
    evidence: Evidence
    """About the curve, from the rows before the replay."""
    structure: Structure
    counters: list[str]
    posterior: Posterior | None
    """Of the wide model, from the rows before the replay. Only the default method has one."""
    network: Arrays
    """By the names that `model.stored` gives."""
    randomized: Floats
    """What calibration needs of the randomised rows before the replay."""
    level: float | None
    """Of its pctr on the replayed rows, which the next version's is held near."""
    searched_rows: int
    """How long the history was when the structure was searched for, and the network trained from its start."""
    outcome_prior: OutcomePrior | None = None

    def is_outgrown_by(self, history: History) -> bool:
        """Whether a warm start had better train afresh, on the replayed rows and the new ones. That needs every row.

        Without a wide model it always had, since embeddings learn a new id slowly.
        """
        grown = history.rows >= _GROWTH_FOR_A_NEW_SEARCH * self.searched_rows
        return len(self.replay) == self.history.rows and (grown or self.posterior is None)
