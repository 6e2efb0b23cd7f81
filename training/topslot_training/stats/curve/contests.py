"""A log reduced to contests between positions.

Each click is a win for its position over a position where the same ad could as well have been. If
only attention differs, position k beats j in the ratio of their examination, as in the
Bradley-Terry model. Contests add up, so a log of any length reduces to one small matrix.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from topslot.types import Floats, Ints
from topslot_training.runtime.randomness import stream

_NEAR_LAGS = (1, 2, 3, 4)
_FAR_LAGS = (8, 16, 32, 64, 128, 256)
_ROWS_PER_FAR_LAG = 16
_PRIOR_CLICKS = 3.0


@dataclass(frozen=True)
class Contests:
    wins: Floats
    """[loser, winner]"""
    variance: float = 0.0
    """Of the wins; with weighted rows or shared wins it differs from their number."""

    def __add__(self, other: "Contests") -> "Contests":
        size = max(len(self.wins), len(other.wins))
        mine, theirs = (np.pad(wins, (0, size - len(wins))) for wins in (self.wins, other.wins))
        return Contests(mine + theirs, self.variance + other.variance)

    @property
    def evidence(self) -> Floats:
        """The wins, scaled to carry as much information as that many independent contests."""
        return self.wins * (self.wins.sum() / self.variance) if self.variance else self.wins


def _contests(shares: sparse.csr_array, winners: Ints, clicks: Floats, stands_for: Floats) -> Contests:
    """`shares` says, for each row of clicks, how its rivals divide among the positions."""
    entries = shares.tocoo()
    row, loser = entries.coords
    share = entries.data * (loser != winners[row])
    wins = np.zeros((shares.shape[1],) * 2)
    np.add.at(wins, (loser, winners[row]), share * clicks[row])
    spread = np.bincount(row, share, len(clicks)) ** 2 + np.bincount(row, share**2, len(clicks))
    return Contests(wins, float(spread @ (clicks * stands_for)) / 2)


def _columns(rows: pl.DataFrame) -> tuple[Ints, Floats, Floats, Floats]:
    """Slots from 0, views, clicks, and the rows that each stands for."""
    views = rows["weight"].to_numpy().astype(float)
    stands_for = rows["stands_for"].to_numpy().astype(float) if "stands_for" in rows else np.ones(len(rows))
    return rows["position"].to_numpy().astype(np.int64) - 1, views, views * rows["label"].to_numpy(), stands_for


def within_cells(rows: pl.DataFrame, cell: pl.Expr, slots: int) -> Contests:
    """Every click against all views of its cell, in which position must be unrelated to appeal."""
    slot, views, clicks, stands_for = _columns(rows)
    if not len(rows):
        return Contests(np.zeros((slots, slots)))
    cells = rows.with_columns(cell=cell)["cell"].rank("dense").to_numpy().astype(np.int64) - 1
    shares = sparse.csr_array((views / np.bincount(cells, views)[cells], (cells, slot)), (cells.max() + 1, slots))
    hit = np.flatnonzero(clicks)
    return _contests(shares[cells[hit]], slot[hit], clicks[hit], stands_for[hit])


def after_moves(rows: pl.DataFrame, slots: int, pilot: Floats) -> Contests:
    """Every click against where the same unit stood a little earlier. Rows are sorted by unit, then time.

    A ranker promotes an ad after lucky clicks, so clicks from before a move are biased. Those after
    it are not, however often the ranker learns, and only they count here. Moves up and down then
    balance, but for the distance from a unit's first rows to its last. That loop is closed with the
    clicks that the unit's shrunken rate and the `pilot` curve predict.
    """
    slot, views, clicks, stands_for = _columns(rows)
    unit = rows["unit"].rle_id().to_numpy().astype(np.int64)
    ends, totals = views.cumsum(), np.bincount(unit, views)
    first, total = (totals.cumsum() - totals)[unit], totals[unit]
    looks = np.bincount(unit, views * pilot[slot])
    rate = (np.bincount(unit, clicks) + _PRIOR_CLICKS) / (looks + _PRIOR_CLICKS * looks.sum() / max(clicks.sum(), 1))
    stride = np.quantile(views, 0.99)  # after down-sampling, one kept row stands for many
    lags = np.array(_NEAR_LAGS + _FAR_LAGS)
    used = np.maximum(len(_NEAR_LAGS), lags.searchsorted(total / stride / _ROWS_PER_FAR_LAG, "right"))
    since = ends - views - first + stride * stream("lags").uniform(0.01, 0.99, len(views))
    hit, expected = np.flatnonzero(clicks), rate[unit] * views * pilot[slot] / used
    closing, real = np.zeros((slots, slots)), []
    matter = np.flatnonzero((since < lags[used - 1] * stride) | (clicks > 0))
    for index, lag in enumerate(lags * stride):
        matter = matter[used[matter] > index]
        row = matter[(since[matter] < lag) | (clicks[matter] > 0)]
        earlier = ends.searchsorted(first[row] + (since[row] - lag) % total[row], "right")
        loser, wraps = slot[np.minimum(earlier, len(slot) - 1)], since[row] < lag
        ahead, behind = row[wraps], row[~wraps]
        closing += np.bincount(loser[wraps] * slots + slot[ahead], expected[ahead], slots**2).reshape(slots, slots)
        real.append((1 / used[behind], hit.searchsorted(behind), loser[~wraps]))
    share, row, loser = map(np.concatenate, zip(*real, strict=True))
    shares = sparse.csr_array((share, (row, loser)), (len(hit), slots))
    contests = _contests(shares, slot[hit], clicks[hit], stands_for[hit])
    np.fill_diagonal(closing, 0)
    wins = contests.wins + closing
    return Contests(wins * contests.wins.sum() / max(wins.sum(), 1e-12), contests.variance)
