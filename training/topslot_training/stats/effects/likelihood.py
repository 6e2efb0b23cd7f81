"""What was observed on each row, and how likely a logit makes it."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import expit

from topslot.types import Floats
from topslot_training.stats.losses import log_loss


@dataclass(frozen=True)
class Binomial:
    """A share of successes in `weight` trials, each with the probability `ceiling * sigmoid(logit)`. All are [row].

    For a click, the ceiling is its slot's examination. For a conversion, it is the share that would have come by now.
    """

    label: Floats
    weight: Floats
    ceiling: Floats

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def expected(self, logit: Floats) -> Floats:
        probability: Floats = self.ceiling * expit(logit)
        return probability

    def loss(self, logit: Floats) -> float:
        return float(np.sum(self.weight * log_loss(self.label, self.expected(logit)), dtype=np.float64))

    def derivatives(self, logit: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient and Fisher information with respect to each row's logit."""
        relevance = expit(logit)
        probability = self.ceiling * relevance
        factor = self.weight * (1 - relevance) / np.maximum(1 - probability, 1e-6)
        return (self.label - probability) * factor, probability * (1 - relevance) * factor

    def level(self) -> float:
        """The one logit that explains the rows' total."""
        rate = np.clip((self.weight @ self.label + 0.5) / (self.weight @ self.ceiling + 1), 1e-6, 0.99)
        return float(np.log(rate / (1 - rate)))


@dataclass(frozen=True)
class Normal(Binomial):
    """A `label` that is normal about the logit, with the precision `weight`. It has no use for a ceiling."""

    def expected(self, logit: Floats) -> Floats:
        return logit

    def loss(self, logit: Floats) -> float:
        return float(np.sum(self.weight * (self.label - logit) ** 2, dtype=np.float64)) / 2

    def derivatives(self, logit: Floats) -> tuple[Floats, Floats]:
        return self.weight * (self.label - logit), self.weight

    def level(self) -> float:
        return float(np.average(self.label, weights=self.weight))
