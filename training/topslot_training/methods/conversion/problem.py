"""What every conversion method is given, and the pieces that all of them build their losses from."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from topslot_training.methods.conversion.estimators import Errors
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.model.outcome import OutcomeTower, TowerInputs, WideTower, tower_inputs
from topslot_training.stats.losses import log_loss
from topslot_training.trainer.batches import Batch, ShuffledRows
from topslot_training.trainer.stage import Stage
from topslot_training.trainer.step import Step

_RATE = 2e-3  # low, as every method starts from the exact fit and has only a correction to make
_EPOCHS, _ROWS_FOR_ONE_EPOCH = 3, 1_400_000


@dataclass(frozen=True)
class OutcomeProblem:
    """The rows, a finished click network, and the exact fit to the clicked rows, where every method starts."""

    data: Prepared
    click: ClickNetwork
    exact: Callable[[], WideTower]
    """Gives a fresh copy."""
    rows: Callable[[], ShuffledRows]
    """All impressions, with `outcome`, `maturity` and `propensity`. They are shuffled on first use."""
    mean: float
    """Of the outcome among the clicks, scaled to between 0 and 1."""
    dispersion: float
    """The outcome's variance over that of a 0/1 outcome with its mean."""

    @property
    def click_rate(self) -> float:
        return self.data.log.click_rate

    def tower(self) -> OutcomeTower:
        return OutcomeTower(self.click, self.exact()).to(self.click.level.device).eval()

    @torch.no_grad()
    def inputs(self, batch: Batch) -> TowerInputs:
        return tower_inputs(self.click, batch.inputs)[0]

    def step(self, loss: Callable[[Batch], Tensor], module: nn.Module) -> Step:
        """`loss` is for one outcome. Only clicks show outcomes, so only they count against the priors."""
        return Step(lambda batch: loss(batch) * (self.click_rate / self.dispersion), module, _RATE)

    def stage(self, name: str, *steps: Step) -> Stage:
        rows = self.rows()
        epochs = self.data.config.training.epochs or (_EPOCHS if rows.count < _ROWS_FOR_ONE_EPOCH else 1)
        return Stage(f"conversions, {name}", steps, rows, epochs)


def outcome_loss(batch: Batch, logit: Tensor, rate: Tensor | None = None) -> Tensor:
    """The log loss of what has been seen by now; or its expectation, if the outcome has the probability `rate`."""
    return log_loss(batch.outcome if rate is None else rate * batch.maturity, logit.sigmoid() * batch.maturity)


def errors_of(batch: Batch, logit: Tensor, guess: Tensor | None = None) -> Errors:
    """The errors of these logits. The imputed ones are against `guess`, a probability for every row."""
    imputed = torch.zeros_like(logit) if guess is None else outcome_loss(batch, logit, guess)
    return Errors(outcome_loss(batch, logit), imputed, batch.label, batch.propensity, batch.weight)
