"""From a method's name to a finished click network, with its quality on rows that it had not yet seen."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.methods.click.calibration import calibration_of, described
from topslot_training.methods.click.effects import serve_wide
from topslot_training.methods.click.fit import ClickFit, click_losses, keep_share
from topslot_training.methods.click.predictions import as_served, probabilities
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.runtime.progress import say
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Stage

_KEPT_RANDOMIZED_ROWS = 50_000
_CHECKED_ROWS = 50_000
_WORSE = 0.02  # a relative rise in log loss on learned rows that noise in the last stage cannot explain


@dataclass(frozen=True)
class HeldOut:
    """A network's click probabilities for the held-out rows, at their logged positions, before it learned them."""

    served: Floats
    uncalibrated: Floats
    """Calibration on randomised pages moves a model away from the ranked rows on purpose."""


@dataclass(frozen=True)
class Finished:
    """The network that is to be served."""

    network: ClickNetwork
    learned_held_out: bool
    randomized: Floats
    """The `described` randomised rows that the next run will not have."""


def fit_clicks(data: Prepared, trainer: Trainer, method: str) -> tuple[ClickFit, HeldOut]:
    """Train on all but the held-out rows, and predict those."""
    fit = trainer.follow(METHODS[method](data, trainer))
    _move_by_worth(data, fit.network)
    own_held_out = fit.held_out["randomized"].sum() if len(fit.randomized) else 0
    _calibrate(data, trainer, fit.network, fit.randomized.head(len(fit.randomized) - int(own_held_out)))
    served = probabilities(trainer, fit.network, fit.held_out)
    uncalibrated = probabilities(trainer, fit.network, fit.held_out, False) if fit.network.calibration else served
    return fit, HeldOut(served, uncalibrated)


def finish(data: Prepared, trainer: Trainer, fit: ClickFit) -> Finished:
    """The last stage: the network learns the held-out rows, which are the newest. If that does harm, it is undone."""
    network, before = fit.network, deepcopy(fit.network, {id(fit.network.effects): fit.network.effects})
    rows = data.unlearned(fit.held_out)
    if len(rows) and fit.steps:
        trainer.run(Stage("the newest rows", fit.steps, trainer.shuffled([rows], len(rows)), 1))
        _move_by_worth(data, network)
    if fit.wide:
        serve_wide(data, network, fit.wide.final)
    if harmed := len(fit.held_out) > 0 and _is_worse(data, trainer, network, before, fit.held_out):
        say("the last stage made the model worse, so it is left out")
        network = before
    randomized = _calibrate(data, trainer, network, fit.randomized)
    replayed = int(data.log.tail(data.log.sizes.replay, ["randomized"])["randomized"].sum()) if len(randomized) else 0
    return Finished(network, not harmed, randomized[: max(0, len(randomized) - replayed)][-_KEPT_RANDOMIZED_ROWS:])


def _is_worse(
    data: Prepared, trainer: Trainer, after: ClickNetwork, before: ClickNetwork, held_out: pl.DataFrame
) -> bool:
    """As served: on the rows that it has just learned, or on the part before them, which both have learned."""
    earlier = data.encoded(data.log.part(data.log.part_count - 1).tail(_CHECKED_ROWS), after.bypass)
    for rows in (as_served(held_out.tail(_CHECKED_ROWS)), earlier):
        if len(rows):
            new, old = (trainer.mean_loss(click_losses(network), rows) for network in (after, before))
            if not new <= old * (1 + (_WORSE if rows is not earlier else 5 * _WORSE)):
                return True
    return False


def _calibrate(data: Prepared, trainer: Trainer, network: ClickNetwork, randomized: pl.DataFrame) -> Floats:
    """On these rows and those of earlier runs, which are returned together as `described`."""
    own = [described(trainer, network, randomized)] if len(randomized) else []
    parts = [rows for rows in (*([data.earlier.randomized] if data.earlier else []), *own) if len(rows)]
    rows = np.concatenate(parts) if parts else np.empty((0, 0), np.float32)
    network.calibration = calibration_of(network, rows) if parts else None
    return rows


def _move_by_worth(data: Prepared, network: ClickNetwork) -> None:
    """In a warm start, the layers move from the earlier version's by the new rows' share of all rows."""
    if data.earlier:
        keep_share(network, data.earlier.network, 1 - data.earlier.history.rows / data.history.rows)
