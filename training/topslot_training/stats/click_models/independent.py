"""Models in which a click does not depend on the other results (Craswell et al. 2008)."""

import torch
from torch import Tensor, nn

from topslot_training.stats.click_models.base import ClickModel, learned_probabilities
from topslot_training.stats.click_models.pages import Relevance


def _below_top(top: float, rest: Tensor) -> Tensor:
    return nn.functional.pad(rest, (0, 0, 1, 0), value=top)


class Baseline(ClickModel):
    """Position has no effect."""

    family = "none"

    def marginal(self, relevance: Relevance) -> Tensor:
        return relevance.attraction


class Mixture(ClickModel):
    """Some users click by merit, and the rest click a slot blindly."""

    family = "position"

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.by_merit, self.blind = learned_probabilities(start=0.8), learned_probabilities(slots, 1, start=0.1)

    def marginal(self, relevance: Relevance) -> Tensor:
        return torch.lerp(self.blind.sigmoid(), relevance.attraction, self.by_merit.sigmoid())


class Examination(ClickModel):
    """A result is clicked if it is attractive and its slot is looked at."""

    family = "position"

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.log_examination = nn.Parameter(torch.zeros(slots - 1, 1))

    def marginal(self, relevance: Relevance) -> Tensor:
        return relevance.attraction * _below_top(1, self.log_examination.exp())


class Logistic(ClickModel):
    """Each slot multiplies the odds of a click."""

    family = "position"

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.shift = nn.Parameter(torch.zeros(slots - 1, 1))

    def marginal(self, relevance: Relevance) -> Tensor:
        scaled = relevance.attraction * _below_top(1, self.shift.exp())
        return scaled / (scaled + 1 - relevance.attraction)
