"""From a finished click network to the towers for conversions or grades, and for their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np
import polars as pl
from torch import Tensor

from topslot.errors import LogError
from topslot.types import Floats
from topslot_training.config import FEWEST_VALUES, Config
from topslot_training.methods.click.predictions import probabilities
from topslot_training.methods.conversion.clicks import with_ages
from topslot_training.methods.conversion.exact import ExactFit, fit_rate, fit_value, wide_tower
from topslot_training.methods.conversion.maturity import learn_delay, maturity_of
from topslot_training.methods.conversion.problem import OutcomeProblem
from topslot_training.methods.conversion.propensity import Propensities
from topslot_training.methods.conversion.scorecard import OutcomeCard
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.model.outcome import Outcomes, Servable
from topslot_training.runtime.progress import say
from topslot_training.stats.delay import Delay
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Trainer


def require_outcomes(clicks: pl.DataFrame, config: Config) -> None:
    """It is checked before any time is spent."""
    if clicks["outcome"].n_unique() < 2:
        raise LogError(f"column `{config.outcome}` does not vary among the clicks: take it out of the config")
    if config.columns.value and (known := clicks["value"].count()) < FEWEST_VALUES:
        raise LogError(
            f"column `{config.columns.value}` has a value for {known} conversions, and {FEWEST_VALUES} are needed: "
            "take columns.value out of the config"
        )


@dataclass(frozen=True)
class Tried:
    """A conversion method's predictions for the held-out rows, and their quality."""

    rows: pl.DataFrame
    predicted: Floats
    card: OutcomeCard


@dataclass(frozen=True)
class OutcomeData:
    """What the conversion methods of one click network share."""

    data: Prepared
    trainer: Trainer
    click: ClickNetwork
    until: float | None
    grades: tuple[float, float] | None
    delay: Delay | None
    clicks: pl.DataFrame
    """Encoded, as `with_maturity` gives them."""
    mean: float
    dispersion: float
    propensities: Propensities
    exact: ExactFit

    @classmethod
    def of(
        cls, data: Prepared, trainer: Trainer, click: ClickNetwork, clicks: pl.DataFrame, until: float | None
    ) -> Self:
        """`clicks` are as `collect_clicks` gives them, and conversions are known `until` then."""
        say("fitting: the outcomes of clicks")
        config, window = data.config, data.config.conversion.window_hours
        clicks = data.encoded(with_ages(clicks, until, window), click.bypass)
        outcomes, weights = clicks["outcome"].to_numpy(), (clicks["weight"] * clicks["label"]).to_numpy().astype(float)
        propensities = Propensities.of(config, data.log.click_rate, clicks.select("outcome", weight=weights))
        grades = (float(outcomes.min()), float(outcomes.max())) if config.columns.grade else None
        delay = learn_delay(clicks, window)
        clicks = _scaled(clicks.with_columns(maturity=maturity_of(delay, clicks)), grades)
        scaled = clicks["outcome"].to_numpy()
        mean = float(np.clip(weights @ scaled / (weights @ clicks["maturity"].to_numpy()), 1e-6, 1 - 1e-6))
        dispersion = float(np.average((scaled - mean) ** 2, weights=weights)) / (mean * (1 - mean)) if grades else 1.0
        exact = fit_rate(data, trainer, click, clicks, dispersion)
        return cls(data, trainer, click, until, grades, delay, clicks, mean, dispersion, propensities, exact)

    def with_maturity(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of the log, encoded, with `maturity` and their `click_probability` at the logged position."""
        rows = self.data.encoded(
            with_ages(rows, self.until, self.data.config.conversion.window_hours), self.click.bypass
        )
        # Rows that an earlier run read without outcomes count as clicks that have had no time to convert.
        maturity = np.where(rows["outcome"].is_null(), np.float32(1e-6), maturity_of(self.delay, rows))
        clicked = probabilities(self.trainer, self.click, rows, calibrated=False)
        return rows.with_columns(pl.col("outcome").fill_null(0), maturity=maturity, click_probability=clicked)

    def problem(self, held_out: bool) -> OutcomeProblem:
        """With the held-out rows, or without them so that a method can be judged on them."""
        log, posterior = self.data.log, self.exact.final if held_out else self.exact.before_held_out

        def frames() -> Iterator[pl.DataFrame]:
            propensities = self.propensities.afresh()
            for rows in (self.with_maturity(log.part(index)) for index in range(log.part_count + held_out)):
                rows = rows.with_columns(propensity=propensities(rows, rows["click_probability"].to_numpy()))
                yield _scaled(change.restate(rows) if (change := self.exact.change) else rows, self.grades)

        exact = partial(wide_tower, self.data, self.click, self.exact.structure, posterior)
        rows = cache(lambda: self.trainer.shuffled(frames(), log.rows))
        return OutcomeProblem(self.data, self.click, exact, rows, self.mean, self.dispersion)

    def try_methods(self, methods: Sequence[str]) -> dict[str, Tried]:
        """Train each method without the held-out rows, and score it on them. That needs clicks on both sides."""
        if self.clicks["held_out"].n_unique() < 2:
            return {}
        log, problem, found = self.data.log, self.problem(held_out=False), {}
        rows, output = self.with_maturity(log.part(log.part_count)), "expected_grade" if self.grades else "pcvr"
        for method in methods:
            model = Servable(
                self.click, Outcomes(self.trainer.follow(CONVERSION_METHODS[method](problem)), self.grades)
            )
            predicted = self.trainer.apply(partial(_output, model, output), rows)
            card = OutcomeCard(self.propensities.afresh(), bool(self.grades))
            found[method] = Tried(rows, predicted, card.add(rows, predicted, rows["click_probability"].to_numpy()))
        return found

    def towers(self, method: str) -> Outcomes:
        """Trained on all rows."""
        tower = self.trainer.follow(CONVERSION_METHODS[method](self.problem(held_out=True)))
        if not self.data.config.columns.value:
            return Outcomes(tower, self.grades)
        orders = self.clicks.filter(pl.col("value").is_not_null(), pl.col("outcome") > 0)
        return Outcomes(tower, self.grades, *fit_value(self.data, self.trainer, self.click, orders))


def _output(model: Servable, name: str, batch: Batch) -> Tensor:
    return model.forward(batch.inputs)[name]


def _scaled(rows: pl.DataFrame, grades: tuple[float, float] | None) -> pl.DataFrame:
    low, high = grades or (0.0, 1.0)
    return rows.with_columns(((pl.col("outcome") - low) / (high - low)).clip(0, 1))
