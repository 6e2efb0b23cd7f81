"""A click network's probabilities for encoded rows."""

import polars as pl
from torch import Tensor

from topslot.types import Floats
from topslot_training.model.click import ClickNetwork
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Trainer


def probabilities(trainer: Trainer, network: ClickNetwork, rows: pl.DataFrame, calibrated: bool = True) -> Floats:
    """At each row's logged position. Rows that bring wide signals are scored with those."""

    def probability(batch: Batch) -> Tensor:
        found = network.represent(batch.inputs, batch.wide)
        logit = network.calibrated(network.logit(found), found) if calibrated else network.logit(found)
        at_position: Tensor = network.bypass(logit.squeeze(1), batch.inputs)
        return at_position

    return trainer.apply(probability, rows).clip(max=1)


def as_served(rows: pl.DataFrame) -> pl.DataFrame:
    """Without their wide signals, so that a network looks them up as it does in serving."""
    return rows.drop(pl.selectors.starts_with("wide:"))
