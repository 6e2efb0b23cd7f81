"""Models in which the user reads from the top and may stop. They differ only in when."""

import torch
from torch import Tensor

from topslot_training.stats.click_models.base import ClickModel, learned_probabilities
from topslot_training.stats.click_models.pages import Relevance


class Chain(ClickModel):
    """A slot is examined only if the one above it was, and the user then read on."""

    family = "cascade"

    def continuation(self, relevance: Relevance) -> tuple[Tensor, Tensor | float]:
        """The probability of reading on after a click, as [slot, page or 1], and after a skip, as one number."""
        raise NotImplementedError

    def conditional(self, relevance: Relevance, clicks: Tensor) -> Tensor:
        after_click, after_skip = self.continuation(relevance)
        examination = torch.ones_like(clicks[0])
        found = []
        for attraction, onward, clicked in zip(relevance.attraction, after_click, clicks, strict=True):
            found.append(probability := attraction * examination)
            # After a skip, Bayes' rule lowers the probability that the user was still reading.
            examination = torch.lerp(
                after_skip * (examination - probability) / (1 + 1e-7 - probability), onward, clicked
            )
        return torch.stack(found)

    def marginal(self, relevance: Relevance) -> Tensor:
        after_click, after_skip = self.continuation(relevance)
        onward = relevance.attraction * after_click + (1 - relevance.attraction) * after_skip
        return relevance.attraction * torch.cat([torch.ones_like(onward[:1]), onward[:-1].cumprod(0)])


class Cascade(Chain):
    """The first click ends the page, so a second has probability 0 (Craswell et al. 2008)."""

    def continuation(self, relevance: Relevance) -> tuple[Tensor, float]:
        return torch.zeros(len(relevance.attraction), 1), 1.0


class DependentClicks(Chain):
    """After a click the user goes on, with a probability that depends on the slot (Guo et al. 2009)."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.resumes = learned_probabilities(slots, 1)

    def continuation(self, relevance: Relevance) -> tuple[Tensor, float]:
        return self.resumes.sigmoid(), 1.0


class DynamicBayesian(Chain):
    """A click may satisfy, and an unsatisfied user may give up anywhere (Chapelle and Zhang 2009)."""

    uses_satisfaction = True

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.perseveres = learned_probabilities(start=0.85)

    def continuation(self, relevance: Relevance) -> tuple[Tensor, Tensor]:
        perseveres = self.perseveres.sigmoid()
        return perseveres * (1 - relevance.satisfaction), perseveres
