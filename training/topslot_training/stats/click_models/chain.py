"""Models in which the user reads from the top and may stop. They differ only in when."""

import torch
from torch import Tensor

from topslot_training.stats.click_models.base import ClickModel, chances
from topslot_training.stats.click_models.pages import Appeal


class Chain(ClickModel):
    family = "cascade"

    def going_on(self, appeal: Appeal) -> tuple[Tensor, Tensor | float]:
        """The probability of reading on after a click in each slot, and after a skip."""
        raise NotImplementedError

    def conditional(self, appeal: Appeal, clicks: Tensor) -> Tensor:
        after_click, after_skip = self.going_on(appeal)
        looks = torch.ones_like(clicks[0])
        found = []
        for attraction, onward, clicked in zip(appeal.attraction, after_click, clicks, strict=True):
            found.append(chance := attraction * looks)
            looks = torch.lerp(after_skip * (looks - chance) / (1 + 1e-7 - chance), onward, clicked)
        return torch.stack(found)

    def marginal(self, appeal: Appeal) -> Tensor:
        after_click, after_skip = self.going_on(appeal)
        onward = appeal.attraction * after_click + (1 - appeal.attraction) * after_skip
        return appeal.attraction * torch.cat([torch.ones_like(onward[:1]), onward[:-1].cumprod(0)])


class Cascade(Chain):
    """The first click ends the page, so a second has probability 0 (Craswell et al. 2008)."""

    def going_on(self, appeal: Appeal) -> tuple[Tensor, float]:
        return torch.zeros(len(appeal.attraction), 1), 1.0


class DependentClicks(Chain):
    """After a click the user goes on, with a chance that depends on the slot (Guo et al. 2009)."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.resumes = chances(slots, 1)

    def going_on(self, appeal: Appeal) -> tuple[Tensor, float]:
        return self.resumes.sigmoid(), 1.0


class DynamicBayesian(Chain):
    """A click may satisfy, and an unsatisfied user may give up anywhere (Chapelle and Zhang 2009)."""

    uses_satisfaction = True

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.perseveres = chances(start=0.85)

    def going_on(self, appeal: Appeal) -> tuple[Tensor, Tensor]:
        perseveres = self.perseveres.sigmoid()
        return perseveres * (1 - appeal.satisfaction), perseveres
