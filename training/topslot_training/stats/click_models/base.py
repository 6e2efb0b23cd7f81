"""What every click model can do, given its probability of a click after the earlier ones."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from topslot_training.stats.click_models.pages import Appeal


def chances(*shape: int, start: float = 0.5) -> nn.Parameter:
    """Learned probabilities, stored as logits."""
    return nn.Parameter(torch.full(shape, start).logit())


class ClickModel(nn.Module):
    family: ClassVar[str]
    """`none`: slots do not matter. `position`: attention belongs to the slot. `cascade`: users read down."""

    uses_satisfaction: ClassVar[bool] = False

    def __init__(self, slots: int) -> None:
        super().__init__()

    def conditional(self, appeal: Appeal, clicks: Tensor) -> Tensor:
        """The probability of a click in each slot, knowing the clicks above it."""
        return self.marginal(appeal)

    def marginal(self, appeal: Appeal) -> Tensor:
        """The same, not knowing them."""
        raise NotImplementedError

    @torch.no_grad()
    def sample(self, appeal: Appeal, random: torch.Generator) -> Tensor:
        draws = torch.rand(appeal.attraction.shape, generator=random)
        clicks = torch.zeros_like(draws)
        for slot in range(len(clicks)):
            clicks[slot] = draws[slot] < self.conditional(appeal, clicks)[slot]
        return clicks
