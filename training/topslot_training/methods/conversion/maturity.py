"""The one piece through which every conversion method, and every evaluation, allows for late conversions."""

import numpy as np
import polars as pl

from topslot.types import Floats, Record
from topslot.versions.manifest import Manifest
from topslot_training.data.encoded import inputs_of
from topslot_training.methods.examples import ids_and_numbers
from topslot_training.stats.delay import FEWEST_DELAYS, Delay, delay_from_fall, fit_delay

_PLOTTED_HOURS = np.geomspace(1 / 60, 60 * 24, 50)


class DelayRecord(Record):
    """The fitted delay, and the share of a typical click's conversions that have come by each of some hours."""

    model: Delay
    hours: list[float]
    share: list[float]

    @classmethod
    def of(cls, delay: Delay) -> DelayRecord:
        share = delay.share_by(_PLOTTED_HOURS)
        shown = slice(max(10, int(share.searchsorted(0.98)) + 1))
        return cls(model=delay, hours=_PLOTTED_HOURS[shown].tolist(), share=share[shown].tolist())


def learn_delay(clicks: pl.DataFrame, window_hours: float | None) -> Delay | None:
    """From encoded clicks with ages: by their conversions' times if there are enough, else by any fall in the rate."""
    if "age" not in clicks:
        return None
    timed = clicks.filter(pl.col("outcome") > 0, pl.col("delay").is_not_null()) if "delay" in clicks else clicks.clear()
    if len(timed) >= FEWEST_DELAYS:
        ids, numbers = ids_and_numbers(inputs_of(timed), len(timed))
        seen_for = timed["age"].to_numpy().clip(max=window_hours or np.inf)
        return fit_delay(timed["delay"].to_numpy(), seen_for, numbers, ids, window_hours)
    weight = (clicks["weight"] * clicks["label"]).to_numpy().astype(float)
    return delay_from_fall(clicks["age"].to_numpy(), clicks["outcome"].to_numpy(), weight, window_hours)


def maturity_of(delay: Delay | None, rows: pl.DataFrame) -> Floats:
    """For encoded rows with ages: the probability that a conversion, if there is to be one, has come."""
    if delay is None or "age" not in rows:
        return np.ones(len(rows), np.float32)
    ids, numbers = ids_and_numbers(inputs_of(rows), len(rows))
    return delay.maturity(rows["age"].to_numpy(), numbers, ids).astype(np.float32)


def delay_of(manifest: Manifest) -> Delay | None:
    """The delay that a version was trained with."""
    recorded = manifest.training.get("delay")
    return recorded and DelayRecord.model_validate(recorded).model
