"""What every click method shares: a new network, the usual stage, and the form of the result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import torch
from torch import Tensor

from topslot.types import Arrays, Record
from topslot_training.data.encoding import EMBEDDED_FROM
from topslot_training.methods.click.effects import WideFit
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.model.click import ClickNetwork
from topslot_training.model.embeddings import Embeddings
from topslot_training.model.stored import EMBEDDINGS, layer_tensors, restore
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch, ShuffledRows
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Stage
from topslot_training.trainer.step import Step

_MOST_EPOCHS = 15
_EMBEDDING_SHRINKAGE = 2.0  # scales the embeddings' prior precision: higher finds fewer interactions, and less noise
_BFLOAT16_FROM = 128  # units in the first layer. A narrower one gains less than the conversions cost.


class WeightTrial(Record):
    """An adversarial weight's log loss, and its gain over no adversary with that gain's standard error."""

    weight: float
    log_loss: float
    gain: float
    error: float


class Adversary(Record):
    """The adversarial weight that was used, and why."""

    adversarial_weight: float
    weight_chosen_by: str
    weight_trials: list[WeightTrial] = []


@dataclass(frozen=True)
class ClickFit:
    """A network that has learned all but the held-out rows, and what it takes to finish it on those."""

    network: ClickNetwork
    steps: list[Step]
    held_out: pl.DataFrame
    """Encoded."""
    wide: WideFit | None = None
    randomized: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The latest randomised rows, held-out ones included, if the network is to be calibrated on them."""
    adversary: Adversary | None = None


def new_network(data: Prepared, trainer: Trainer, bypass: Bypass, with_wide: bool = False) -> ClickNetwork:
    """In a warm start it is the earlier version's. One without a wide model has embeddings from the start."""
    rate, shape = np.clip(data.log.click_rate, 1e-6, 1 - 1e-6), data.config.network
    network = ClickNetwork(data.schema, shape, bypass, float(np.log(rate / (1 - rate))), with_wide).to(trainer.device)
    network.half_precision = shape.hidden[0] >= _BFLOAT16_FROM and has_bfloat16(trainer.device)
    if EMBEDDINGS in data.earlier.network if data.earlier else not with_wide:
        add_embeddings(data, network)
    if data.earlier:
        restore(network, data.earlier.network, data.encoding.rows_of(data.earlier.encoding))
    return network.eval()


def add_embeddings(data: Prepared, network: ClickNetwork) -> None:
    """Noise in an id's interactions grows as the root of its evidence, and so does its prior's precision."""
    if all(field.pair for field in data.schema.fields):
        return
    embeddings, rate = Embeddings(data.schema, data.config.network.embedding), data.log.click_rate
    counts = np.maximum(data.encoding.counts[: len(embeddings.table.decay)], EMBEDDED_FROM)
    precision = _EMBEDDING_SHRINKAGE * np.sqrt(1 + counts * rate * (1 - rate))
    embeddings.table.decay.copy_(torch.from_numpy(precision / np.maximum(counts, data.log.mean_weight)))
    network.embeddings = embeddings.to(network.level.device).eval()


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def click_losses(network: ClickNetwork) -> Callable[[Batch], Tensor]:
    return lambda batch: log_loss(batch.label, network(batch.inputs, batch.wide))


def plain_step(network: ClickNetwork) -> Step:
    losses = click_losses(network)
    return Step(lambda batch: batch.mean(losses(batch)), network)


def click_stage(
    data: Prepared,
    trainer: Trainer,
    network: ClickNetwork,
    steps: list[Step],
    rows: ShuffledRows,
    held_out: pl.DataFrame,
) -> Stage:
    """The config's epochs; else one in a warm start, and in a fresh one as many as help on the held-out rows."""
    if data.config.training.epochs or data.earlier or not len(held_out):
        return Stage("clicks", steps, rows, data.config.training.epochs or 1)
    return Stage("clicks", steps, rows, _MOST_EPOCHS, lambda: trainer.mean_loss(click_losses(network), held_out))


def keep_share(network: ClickNetwork, before: Arrays, share: float) -> None:
    """Keep only this share of what the layers have learned since they were stored as `before`.

    A few steps on few rows leave mostly noise in them. Tables need no such care, as Adagrad remembers each row's past.
    """
    for name, tensor in layer_tensors(network).items():
        old = torch.from_numpy(np.array(before[name])).to(tensor)
        (tensor[: len(old)] if tensor.ndim else tensor).lerp_(old[: len(tensor)] if tensor.ndim else old, 1 - share)
