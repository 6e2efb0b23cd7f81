"""Keeps the level of pctr steady from one warm start to the next.

On a small log the level for ads that were seldom shown is loosely known, and it would wander with each day's luck.
Prices follow it, so a run that brings few clicks moves it only part of the way.
"""

import numpy as np
import polars as pl

from topslot_training.methods.click.predictions import probabilities
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import Calibration, ClickNetwork
from topslot_training.stats.curve.evidence import unit_of
from topslot_training.trainer.loop import Trainer

_HALVING_CLICKS = 1000  # this many new clicks take the level half of the way to where the fit puts it
_LARGEST_LAG = 0.05  # in logits. More is steadier, and leaves the level further behind a real change.
_ROWS = 5000


def level_on(data: Prepared, trainer: Trainer, network: ClickNetwork, replay: pl.DataFrame) -> float | None:
    """The log of the mean pctr on the latest of these rows. Each ad counts once, as it does in an auction."""
    if not len(replay):
        return None
    rows = (replay.filter(unit_of(replay).is_last_distinct()) if "ad" in replay else replay).tail(_ROWS)
    at_the_top = data.encoded(rows.with_columns(position=1), network.bypass)
    return float(np.log(probabilities(trainer, network, at_the_top).mean()))


def hold_level(data: Prepared, trainer: Trainer, network: ClickNetwork) -> None:
    """Shift the network's calibration back towards the earlier version's level, on the rows that that one kept."""
    earlier = data.earlier
    if not earlier or earlier.level is None or (now := level_on(data, trainer, network, earlier.replay)) is None:
        return
    held = 0.5 ** ((data.history.clicks - earlier.history.clicks) / _HALVING_CLICKS)
    if network.calibration is None:
        unchanged = np.zeros(len(data.schema.numbers), np.float32)
        network.calibration = Calibration(network.number_parts, 1.0, unchanged, 0.0).to(network.level.device).eval()
    network.calibration.shift.bias.add_(held * float(np.clip(earlier.level - now, -_LARGEST_LAG, _LARGEST_LAG)))
