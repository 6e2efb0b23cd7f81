"""What every conversion method is given: the rows, a finished click network, and a tower to start from."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from topslot.errors import LogError
from topslot.types import Floats, Ints
from topslot_training.data.encoding import matrices
from topslot_training.data.log import Log
from topslot_training.data.spill import gather_rows
from topslot_training.job import SEARCH_ROWS, Job
from topslot_training.methods.conversion.estimators import Errors
from topslot_training.methods.conversion.propensity import Propensities
from topslot_training.model.click import ClickNetwork
from topslot_training.model.outcome import OutcomeTower, Shared, share
from topslot_training.stats.effects.beliefs import Beliefs, regress
from topslot_training.stats.effects.solver import Observations
from topslot_training.trainer.batches import Batch, Rows, inputs_of
from topslot_training.trainer.loop import Stage
from topslot_training.trainer.step import Step

_RATE = 2e-3
_EPOCHS = 3
_REGRESSION_ROWS = 200_000


def cross_entropy(logit: Tensor, label: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logit, label, reduction="none")


def clicks_by_outcome(log: Log, parts: Sequence[int]) -> pl.DataFrame:
    """Raises LogError unless there are two outcomes or more to tell apart."""
    columns = ["label", "weight", "outcome", *(["time"] if log.span else [])]
    clicks = (pl.col("weight") * pl.col("label")).cast(pl.Float64).sum()
    found = pl.concat(
        log.matured(log.part(index, columns)).filter(pl.col("label") > 0).group_by("outcome").agg(clicks)
        for index in parts
    )
    if found["outcome"].n_unique() < 2:
        window = " outside the conversion window" if log.config.conversion.window_hours else ""
        raise LogError(
            f"column `{log.config.outcome}` does not vary among the clicks{window}: take it out of the config"
        )
    return found.sort("outcome", "weight")


class Task:
    def __init__(self, job: Job, click: ClickNetwork, parts: Sequence[int]) -> None:
        """`parts` are the parts of the log to learn from."""
        self.job, self.click, self._parts = job, click, parts
        self.shared = lru_cache(maxsize=1)(self._shared)
        self.click_rate = float(job.log.clicks.sum() / job.total_weight)
        clicked = clicks_by_outcome(job.log, parts)
        self._range, self.mean, self._dispersion = self._describe(clicked)
        self.propensities = Propensities.of(job.config, self.click_rate, clicked)

    def _describe(self, clicked: pl.DataFrame) -> tuple[tuple[float, float], float, float]:
        """The outcome's range, its scaled mean, and its variance over that of a 0/1 outcome."""
        outcomes, weights, config = clicked["outcome"].to_numpy(), clicked["weight"].to_numpy(), self.job.config
        low, high = (float(outcomes.min()), float(outcomes.max())) if config.columns.grade else (0.0, 1.0)
        scaled = (outcomes - low) / (high - low)
        mean = float(np.average(scaled, weights=weights))
        variance = float(np.average((scaled - mean) ** 2, weights=weights))
        return (low, high), mean, variance / (mean * (1 - mean)) if config.columns.grade else 1.0

    @property
    def grades(self) -> tuple[float, float] | None:
        return self._range if self.job.config.columns.grade else None

    def encoded(self, part: int) -> pl.DataFrame:
        return self.job.encoded(self.job.log.matured(self.job.log.part(part)), self.click.bypass)

    def click_chance(self, rows: pl.DataFrame) -> Floats:
        return self.job.apply(lambda batch: self.click(batch.inputs, calibrated=False), rows)

    def _scaled(self, rows: pl.DataFrame) -> pl.DataFrame:
        low, high = self._range
        return rows.with_columns(((pl.col("outcome") - low) / (high - low)).clip(0, 1))

    @cached_property
    def rows(self) -> Rows:
        def frames() -> Iterator[pl.DataFrame]:
            for rows in map(self.encoded, self._parts):
                counted = rows.with_columns(pl.col("weight") * self.job.mean_weight)
                yield self._scaled(rows.with_columns(propensity=self.propensities(counted, self.click_chance(rows))))

        return self.job.shuffled(frames())

    @torch.no_grad()
    def _shared(self, batch: Batch) -> Shared:
        found = self.click.represent(batch.inputs)
        return share(self.click, batch.inputs, found, self.click.logit(found))

    def tower(self) -> OutcomeTower:
        """A fresh copy of the exact fit to the clicked rows, where every method starts."""
        return deepcopy(self._pretrained)

    @cached_property
    def _pretrained(self) -> OutcomeTower:
        job, encoding = self.job, self.job.encoding
        tower = OutcomeTower(self.click, encoding)
        if not (job.earlier and job.earlier.restore_tower(tower, encoding)):
            ids, signals, seen = self._regression(next(self._clicked(self._parts[::-1])), tower)
            found = regress(ids, signals, seen, free=1)
            tower.wide.add(torch.from_numpy(found.slopes), found.intercept)
            tower.variances[len(tower.variances) - ids.shape[1] :] = torch.from_numpy(found.variances)
        table = torch.cat([tower.effects.weight.detach(), tower.certainty[:, None]], 1)
        variances = tower.variances.numpy()
        beliefs = Beliefs(table.numpy(), variances[len(encoding.schema.select("list")) :], encoding.fallbacks)
        for clicked in self._clicked(self._parts):
            ids, _, seen = self._regression(clicked, tower)
            beliefs.absorb(ids, seen, rounds=4)
        tower.effects.weight.data, tower.certainty = table[:, :1].clone(), table[:, 1].clone()
        precision = 1 / variances[encoding.fields]
        tower.effects.decay.copy_(torch.from_numpy(precision / np.maximum(encoding.counts, job.mean_weight)))
        return tower.to(job.device).eval()

    def _clicked(self, parts: Sequence[int]) -> Iterator[pl.DataFrame]:
        log = self.job.log
        clicked = (log.matured(log.part(index)).filter(pl.col("label") > 0) for index in parts)
        return (
            self._scaled(self.job.encoded(rows, self.click.bypass)) for rows in gather_rows(clicked, _REGRESSION_ROWS)
        )

    def _regression(self, rows: pl.DataFrame, tower: OutcomeTower) -> tuple[Ints, Floats, Observations]:
        signals = self.job.apply(lambda batch: torch.cat(self.shared(batch).signals, 1), rows)
        offset = signals @ torch.cat(list(tower.wide.weights), 1).detach().numpy()[0] + tower.wide.bias.item()
        weight = (rows["weight"] * rows["label"]).to_numpy() * self.job.mean_weight / self._dispersion
        return (
            matrices(inputs_of(rows), len(rows))[0],
            signals,
            Observations(rows["outcome"].to_numpy(), weight, 1.0, offset),
        )

    def errors(self, batch: Batch, logit: Tensor, guess: Tensor | None = None) -> Errors:
        """The errors of these logits. The imputed ones are against `guess`, a probability for every row."""
        imputed = torch.zeros_like(logit) if guess is None else cross_entropy(logit, guess)
        return Errors(cross_entropy(logit, batch.outcome), imputed, batch.label, batch.propensity, batch.weight)

    def step(self, loss: Callable[[Batch], Tensor], module: nn.Module) -> Step:
        """`loss` is for one outcome. Only clicks show outcomes, so only they count against the priors."""
        return Step(lambda batch: loss(batch) * (self.click_rate / self._dispersion), module, _RATE)

    def stage(self, name: str, *steps: Step) -> Stage:
        epochs = self.job.config.training.epochs or (_EPOCHS if self.rows.count < 2 * SEARCH_ROWS else 1)
        return Stage(f"conversions, {name}", steps, self.rows, epochs)
