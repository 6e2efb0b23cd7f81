"""A log reduced to pairwise win counts between positions.

When an ad could as well have been shown at position j, a click on it at position k is a win for k over j. If only
examination differs, k beats j in the ratio of their examinations, as in the Bradley-Terry model. Win counts add up, so
a log of any length reduces to one small matrix.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import sparse

from topslot.types import Floats, Ints


@dataclass(frozen=True)
class Wins:
    """Win counts, and how noisy they are."""

    counts: Floats
    """[loser, winner]"""
    variance: float = 0.0
    """Of their total. With weighted rows, or a click shared among several losers, it differs from the total."""

    @classmethod
    def none(cls, slots: int) -> Self:
        return cls(np.zeros((slots, slots)))

    def __add__(self, other: Wins) -> Wins:
        size = max(len(self.counts), len(other.counts))
        mine, theirs = (np.pad(counts, (0, size - len(counts))) for counts in (self.counts, other.counts))
        return Wins(mine + theirs, self.variance + other.variance)

    def __mul__(self, share: float) -> Wins:
        """What that share of the same rows would give."""
        return Wins(self.counts * share, self.variance * share)

    @property
    def effective(self) -> Floats:
        """The counts, scaled to carry as much information as that many independent comparisons."""
        return self.counts * (self.counts.sum() / self.variance) if self.variance else self.counts


class Impressions(NamedTuple):
    """A frame's rows as arrays of [row]."""

    slot: Ints
    """From 0."""
    views: Floats
    clicks: Floats
    stands_for: Floats
    """How many rows each stands for, after down-sampling."""

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        views = rows["weight"].to_numpy().astype(float)
        stands_for = rows["stands_for"].to_numpy().astype(float) if "stands_for" in rows else np.ones(len(rows))
        return cls(
            rows["position"].to_numpy().astype(np.int64) - 1, views, views * rows["label"].to_numpy(), stands_for
        )

    def clicked(self) -> Impressions:
        return Impressions._make(values[self.clicks > 0] for values in self)


def count_wins(clicked: Impressions, rivals: sparse.csr_array) -> Wins:
    """`rivals` [clicked row, slot] divides each click among the slots where its ad might have been instead."""
    entries = rivals.tocoo()
    row, loser = entries.coords
    share = entries.data * (loser != clicked.slot[row])
    counts = np.zeros((rivals.shape[1],) * 2)
    np.add.at(counts, (loser, clicked.slot[row]), share * clicked.clicks[row])
    # A click's shares rise and fall together. The truth lies between their variance as one win and as separate ones.
    as_one, apart = np.bincount(row, share, len(clicked.slot)) ** 2, np.bincount(row, share**2, len(clicked.slot))
    return Wins(counts, float((as_one + apart) / 2 @ (clicked.clicks * clicked.stands_for)))


def within_cells(rows: pl.DataFrame, cell: pl.Expr, slots: int) -> Wins:
    """Every click against all views of its cell, in which position must be unrelated to relevance."""
    if not len(rows):
        return Wins.none(slots)
    seen = Impressions.of(rows)
    cells = rows.with_columns(cell=cell)["cell"].rank("dense").to_numpy().astype(np.int64) - 1
    share_of_cell = seen.views / np.bincount(cells, seen.views)[cells]
    slots_of_cell = sparse.csr_array((share_of_cell, (cells, seen.slot)), (cells.max() + 1, slots))
    return count_wins(seen.clicked(), slots_of_cell[cells[seen.clicks > 0]])
