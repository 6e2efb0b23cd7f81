"""A sudden, lasting change in the conversion rate, as after a new checkout or a price cut.

A drift would smooth the step over days, and the newest clicks, whose orders are still to come, could not pull it up.
So a clear step is found first, and the clicks before it are restated at the rate after it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.stats.checks import deviations

_CANDIDATES = 200
_DEVIATIONS = 4.5  # the best of those candidates seldom reaches this by chance
_LEAST_FACTOR = 1.3  # a smaller step may be a weekend, and the drift follows it well enough
_SHORTEST_SIDE_SECONDS = 36 * 3600
_LEAST_MATURITY = 0.2  # of the clicks after the step. For younger ones, an error in the delay looks like a step.


@dataclass(frozen=True)
class RateChange:
    """From `time` on, clicks convert `factor` times as often."""

    time: float
    factor: float

    def restate(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Before a rise, a click counts as less mature. Before a fall, its conversion counts for less."""
        column, scale = ("maturity", 1 / self.factor) if self.factor > 1 else ("outcome", self.factor)
        return rows.with_columns(pl.when(pl.col("time") < self.time).then(pl.col(column) * scale).otherwise(column))


def find_change(clicks: pl.DataFrame, rate: Floats) -> RateChange | None:
    """`rate` is each click's probability of ever converting, by a model that knows nothing of time."""
    order = np.argsort(time := clicks["time"].to_numpy(), kind="stable")
    weight, maturity = (clicks["weight"] * clicks["label"]).to_numpy().astype(float), clicks["maturity"].to_numpy()
    size = float(clicks["stands_for"].to_numpy().mean()) if "stands_for" in clicks else 1.0
    time, cuts = time[order], np.linspace(0, len(order) - 1, _CANDIDATES).astype(int)
    terms = np.stack([clicks["outcome"].to_numpy(), maturity * rate, maturity, np.ones(len(time))])
    running = (terms * weight / size)[:, order].cumsum(1)
    (came, due, *_), (came_after, due_after, mature, count) = running[:, cuts], running[:, -1:] - running[:, cuts]
    level = running[0, -1] / running[1, -1]
    errors = np.hypot(deviations(came, due * level), deviations(came_after, due_after * level))
    shorter_side = np.minimum(time[cuts] - time[0], time[-1] - time[cuts])
    errors *= (shorter_side >= _SHORTEST_SIDE_SECONDS) & (mature >= _LEAST_MATURITY * count)
    best = errors.argmax()
    factor = (came_after[best] + 0.5) / (due_after[best] + 0.5) * (due[best] + 0.5) / (came[best] + 0.5)
    clear = errors[best] > _DEVIATIONS and max(factor, 1 / factor) > _LEAST_FACTOR
    return RateChange(float(time[cuts[best]]), float(factor)) if clear else None
