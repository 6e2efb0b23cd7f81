"""What every method is given: a log, its encoder and curve, and the means to train on them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from topslot.curve import Curve
from topslot.types import Floats
from topslot_training.data.encoding import EMBEDDED_FROM, Encoding, encode
from topslot_training.data.log import Log
from topslot_training.model.bypass import Bypass, observed_ctrs
from topslot_training.model.click import ClickNetwork
from topslot_training.release.warm_start import Earlier
from topslot_training.runtime.threads import ahead
from topslot_training.trainer.batches import Batch, Rows, in_order, with_inputs
from topslot_training.trainer.loop import Stage
from topslot_training.trainer.step import Step

SEARCH_ROWS = 700_000
_MOST_EPOCHS = 15
_EMBEDDING_SHRINKAGE = 2.0
_KEPT = ("label", "weight", "position", "randomized", "request", "time", "outcome", "propensity")


def log_loss(chance: Tensor, label: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy(chance.clamp(1e-8, 1 - 1e-6), label, reduction="none")


@dataclass
class Fit:
    """A trained click network, and what it takes to finish it on the held-out rows."""

    network: ClickNetwork
    steps: list[Step]
    held_out: pl.DataFrame
    randomized: pl.DataFrame | None = None
    """Training rows from randomised pages, if the network is to be calibrated on them."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For the manifest and the report."""


@dataclass
class Job:
    log: Log
    encoding: Encoding
    curve: Curve
    seed: int
    device: torch.device
    earlier: Earlier | None = None
    """The version that a warm start goes on from."""

    def __post_init__(self) -> None:
        self.config, self.group = self.log.config, self.log.group
        self.total_weight = float(self.log.views.sum())
        self.mean_weight = self.total_weight / self.log.rows
        self.searches = self.config.training.epochs is None

    @cached_property
    def observed_ctrs(self) -> Floats:
        padding = (0, len(self.curve.positions) - len(self.log.views))
        return observed_ctrs(np.pad(self.log.clicks, padding), np.pad(self.log.views, padding))

    def network(self, bypass: Bypass, with_effects: bool = False) -> ClickNetwork:
        network = ClickNetwork(self.encoding, self.config.network, bypass, with_effects)
        base, rate = network.base, np.clip(self.log.clicks.sum() / self.total_weight, 1e-6, 1 - 1e-6)
        nn.init.constant_(base.wide.bias, float(np.log(rate / (1 - rate))))
        # Noise in an id's interactions grows as the root of its evidence, and so does its prior's precision.
        counts = np.maximum(self.encoding.counts[: len(base.tables.embeddings.decay)], EMBEDDED_FROM)
        precision = _EMBEDDING_SHRINKAGE * np.sqrt(1 + counts * rate * (1 - rate))
        base.tables.embeddings.decay.copy_(torch.from_numpy(precision / np.maximum(counts, self.mean_weight)))
        base.half_precision = self.config.network.hidden[0] >= 128 and _has_bfloat16(self.device)
        if self.earlier:
            self.earlier.restore_clicks(network, self.encoding)
        return network.to(self.device).eval()

    def encoded(self, rows: pl.DataFrame, bypass: Bypass) -> pl.DataFrame:
        """Rows of the log with the graph's inputs, each at its logged position."""
        segments = np.zeros(len(rows), np.int64)
        if len(bypass.table) > 1:
            index = {name: i for i, name in enumerate(self.curve.segments, 1)}
            segments = rows["segment"].replace_strict(index, default=0, return_dtype=pl.Int64).to_numpy()
        inputs = encode(self.encoding.encoder, rows)
        inputs["position_ctr"] = bypass.table[segments, rows["position"].to_numpy() - 1]
        kept = rows.select(name for name in _KEPT if name in rows)
        return with_inputs(kept.with_columns(pl.col("weight") / self.mean_weight), inputs)

    def parts(self, bypass: Bypass, held_out: bool = False) -> Iterator[pl.DataFrame]:
        """Encoded, oldest first, and with the held-out part last if it is asked for."""
        parts = (self.encoded(self.log.part(index), bypass) for index in range(self.log.part_count + held_out))
        return ahead(parts) if self.group.size == 1 else parts  # ranks must exchange in one order

    def held_out(self, bypass: Bypass) -> pl.DataFrame:
        return self.encoded(self.log.part(self.log.part_count), bypass)

    def shuffled(self, frames: Iterable[pl.DataFrame] | pl.DataFrame) -> Rows:
        if isinstance(frames, pl.DataFrame):
            return Rows([frames], len(frames), self.group, self.seed)
        return Rows(frames, self.log.rows, self.group, self.seed)

    @torch.no_grad()
    def apply(self, function: Callable[[Batch], Tensor], rows: pl.DataFrame) -> Floats:
        return torch.cat([function(batch) for batch in in_order(rows, self.device)]).cpu().numpy()

    def stage(
        self, name: str, steps: list[Step], rows: Rows, held_out: pl.DataFrame, loss: Callable[[Batch], Tensor]
    ) -> Stage:
        """As many epochs as the config says, or else until `loss`, given by row, stops falling on held-out rows."""
        if not self.searches or not len(held_out):
            return Stage(name, steps, rows, self.config.training.epochs or 1)

        def held_out_loss() -> float:
            mine = self.group.shard(held_out)
            total = self.apply(loss, mine).astype(float) @ mine["weight"].to_numpy()
            return float(self.group.all_reduce(np.array([total]))[0] / held_out["weight"].to_numpy().sum(dtype=float))

        return Stage(name, steps, rows, _MOST_EPOCHS, held_out_loss)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported())
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
