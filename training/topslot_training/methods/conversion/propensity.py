"""The probability that a row's outcome is seen: from a column, by naive Bayes, or else from the click model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.types import Floats
from topslot_training.config import Config
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import find_files

_FLOOR_SHARE = 0.1  # of the click rate. A lower floor is less biased, and lets a few rows outweigh the rest.


def naive_bayes(clicked: pl.DataFrame, random_outcomes: Floats, click_rate: float) -> dict[float, float]:
    """P(seen | outcome) = P(outcome | seen) P(seen) / P(outcome), with one prior row for each outcome."""
    seen = clicked.group_by("outcome").agg(pl.col("weight").sum()).sort("outcome")
    outcomes, weights = seen["outcome"].to_numpy(), seen["weight"].to_numpy()
    overall = (np.isclose(random_outcomes, outcomes[:, None]).sum(1) + 1) / (len(random_outcomes) + len(outcomes))
    return dict(zip(outcomes.tolist(), (weights / weights.sum() * click_rate / overall).tolist(), strict=True))


def read_random_outcomes(config: Config) -> Floats:
    assert config.outcome and config.conversion.random_sample
    name = config.outcome
    found = pl.concat(
        values.numbers(batch[name])
        for file in find_files(config.conversion.random_sample, config.reading)
        for batch, _ in numbered_batches(file, [name])
    )
    if found.has_nulls() or not len(found):
        raise LogError(f"{config.conversion.random_sample}: column `{name}` should hold a number on every row")
    return found.to_numpy()


@dataclass
class Propensities:
    """Floors them, and keeps count of what that and the weighting cost."""

    source: str
    floor: float
    by_outcome: dict[float, float] | None = None
    _sums: Floats = field(default_factory=lambda: np.zeros(4))

    @classmethod
    def of(cls, config: Config, click_rate: float, clicked: pl.DataFrame | None = None) -> Propensities:
        floor = config.conversion.propensity_floor or _FLOOR_SHARE * click_rate
        if config.conversion.random_sample and clicked is not None:
            return cls("naive Bayes", floor, naive_bayes(clicked, read_random_outcomes(config), click_rate))
        return cls("column" if config.columns.propensity else "click model", floor)

    def afresh(self) -> Propensities:
        return Propensities(self.source, self.floor, self.by_outcome)

    def __call__(self, rows: pl.DataFrame, click_probability: Floats) -> Floats:
        unfloored = rows["propensity"].to_numpy() if self.source == "column" else click_probability
        if self.by_outcome:
            unfloored = np.interp(rows["outcome"].to_numpy(), list(self.by_outcome), list(self.by_outcome.values()))
        seen, floored = (rows["weight"] * rows["label"]).to_numpy().astype(float), unfloored.clip(self.floor, 1)
        self._sums += [seen.sum(), seen @ (unfloored < self.floor), seen @ (1 / floored), seen @ (1 / floored**2)]
        return floored.astype(np.float32)

    def summary(self) -> dict[str, Any]:
        seen, clipped, inverse, squared = self._sums.tolist()
        return {
            "source": self.source,
            "floor": self.floor,
            "observed": seen,
            "share_clipped": clipped / (seen or 1),
            "effective_sample_size": inverse**2 / (squared or 1),
        }
