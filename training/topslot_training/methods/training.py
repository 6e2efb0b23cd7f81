"""From prepared data to a finished model: the click network, the outcome towers, and the state for the next run."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from topslot.errors import ConfigError
from topslot_training.config import Config
from topslot_training.methods.click.finishing import finish, fit_clicks
from topslot_training.methods.click.fit import Adversary
from topslot_training.methods.click.steadiness import hold_level, level_on
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.clicks import STORED_CLICKS, thinned
from topslot_training.methods.conversion.outcomes import OutcomeData
from topslot_training.methods.conversion.scorecard import OutcomeCard
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.prepared import Prepared
from topslot_training.methods.state import Totals, WarmStartState
from topslot_training.model.outcome import Outcomes, Servable
from topslot_training.model.stored import stored_arrays
from topslot_training.runtime.threads import threads_for
from topslot_training.trainer.checkpoints import Checkpoints
from topslot_training.trainer.loop import Trainer

_STEPS_AN_EPOCH = 150  # sets the batch size: enough for the layers to settle in a few epochs
_NUMBERS_A_CORE = 1 << 18  # in a batch's embeddings and first layer. On fewer, threads mostly wait for the interpreter.
_STEPS_A_CORE, _MOST_AT_ONCE = 64, 4  # more batches at once would be quicker, and their gradients more out of date


@dataclass(frozen=True)
class OutcomeRows:
    """What the outcome towers learn from."""

    method: str
    clicks: pl.DataFrame
    until: float | None
    """Up to when conversions are known."""


@dataclass(frozen=True)
class Model:
    """A finished model, and how it did on the held-out rows before it learned them."""

    data: Prepared
    method: str
    conversion_method: str | None
    servable: Servable
    state: WarmStartState
    held_out: pl.DataFrame
    """As read, with `unseen` and `uncalibrated`; and `unseen_pcvr` and `maturity` if there is a pcvr."""
    adversary: Adversary | None
    learned_held_out: bool
    outcomes: OutcomeData | None
    outcome_card: OutcomeCard | None


def check_request(config: Config, methods: list[str], conversion_methods: list[str], seed: int) -> None:
    """What can be refused before a row is read."""
    for names, table in ((methods, list(METHODS)), (conversion_methods, list(CONVERSION_METHODS))):
        if unknown := [name for name in names if name not in table]:
            raise ConfigError(f"there is no method `{unknown[0]}`; choose from {', '.join(table)}")
    features, segment = config.features, config.columns.segment
    if not features.declared():
        raise ConfigError("the config lists no features")
    if segment and not (segment in features.categorical and segment in features.context):
        raise ConfigError(f"columns.segment is `{segment}`, so list it in features.categorical and features.context")
    if seed < 0:
        raise ConfigError("the seed cannot be negative")


def check_outcome_columns(config: Config, conversion_methods: list[str]) -> None:
    """Once the log is open, since its events may give it conversions that the config does not name."""
    if conversion_methods and not config.outcome:
        raise ConfigError("a conversion method needs columns.conversion or columns.grade in the config")
    for role in ("conversion_time", "value"):
        if getattr(config.columns, role) and not config.columns.conversion:
            raise ConfigError(f"columns.{role} needs columns.conversion")


def new_trainer(data: Prepared, seed: int, device: torch.device, checkpoints: Checkpoints | None = None) -> Trainer:
    log, rows = data.log, data.history.rows - (data.earlier.history.rows if data.earlier else 0)
    automatic = 32 * int(np.clip(max(rows, log.rows / 4) / _STEPS_AN_EPOCH / log.group.size / 32, 1, 128))
    batch_size = data.config.training.batch_size or automatic
    return Trainer(
        batch_size=batch_size,
        part_rows=log.sizes.part,
        total_weight=data.history.views,
        mean_weight=log.mean_weight,
        seed=seed,
        device=device,
        group=log.group,
        concurrent=1 if device.type == "cuda" else _batches_at_once(data, batch_size, rows // log.group.size),
        checkpoints=checkpoints,
    )


def _batches_at_once(data: Prepared, batch_size: int, rows: int) -> int:
    """Each gets a core, and misses the others' updates. That pays if a batch is much work, and an epoch has many."""
    shape, embedded = data.config.network, sum(not field.pair for field in data.schema.fields)
    cores = threads_for(batch_size * (shape.hidden[0] + shape.embedding * embedded), _NUMBERS_A_CORE)
    return max(1, min(cores, rows // batch_size // _STEPS_A_CORE, _MOST_AT_ONCE))


def train_model(data: Prepared, trainer: Trainer, method: str, wanted: OutcomeRows | None, totals: Totals) -> Model:
    """`totals` go into the state, for the next run's checks."""
    log = data.log
    fit, unseen = fit_clicks(data, trainer, method)
    held_out = log.part(log.part_count).with_columns(unseen=unseen.served, uncalibrated=unseen.uncalibrated)
    finished = finish(data, trainer, fit)
    hold_level(data, trainer, finished.network)
    outcomes, card, towers = None, None, Outcomes()
    if wanted:
        outcomes = OutcomeData.of(data, trainer, finished.network, wanted.clicks, wanted.until)
        if judged := outcomes.try_methods([wanted.method]).get(wanted.method):
            card = judged.card
            if not outcomes.grades:
                held_out = held_out.with_columns(
                    judged.rows["outcome"], judged.rows["maturity"], unseen_pcvr=judged.predicted
                )
        towers = outcomes.towers(wanted.method)
    kept = (
        log.tail(log.sizes.replay),
        thinned(wanted.clicks, STORED_CLICKS * log.sizes.replay) if wanted else pl.DataFrame(),
    )
    replay, clicks = (_for_storing(rows, wanted.until if wanted else None) for rows in kept)
    state = WarmStartState(
        history=data.history,
        replay=replay,
        clicks=clicks,
        totals=totals,
        encoding=data.encoding,
        evidence=data.evidence_before_replay,
        structure=data.structure,
        counters=data.counters,
        posterior=fit.wide.before_replay if fit.wide else None,
        network=stored_arrays(finished.network),
        randomized=finished.randomized,
        level=level_on(data, trainer, finished.network, replay),
        searched_rows=data.earlier.searched_rows if data.earlier else data.history.rows,
        outcome_prior=data.outcome_prior,
    )
    servable = Servable(finished.network, towers)
    return Model(
        data,
        method,
        wanted.method if wanted else None,
        servable,
        state,
        held_out,
        fit.adversary,
        finished.learned_held_out,
        outcomes,
        card,
    )


def _for_storing(rows: pl.DataFrame, until: float | None) -> pl.DataFrame:
    rows = rows.drop(pl.selectors.starts_with("against:"), "held_out", strict=False)
    return rows.with_columns(pl.col("observed_until").fill_null(until)) if "observed_until" in rows and until else rows
