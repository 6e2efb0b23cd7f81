"""What every click model can do, given its probability of a click after the earlier ones."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from topslot_training.stats.click_models.pages import Relevance


def learned_probabilities(*shape: int, start: float = 0.5) -> nn.Parameter:
    """Learned probabilities, stored as logits."""
    return nn.Parameter(torch.full(shape, start).logit())


class ClickModel(nn.Module):
    """How users go through a page. Its parameters belong to slots; what belongs to ads comes in as `Relevance`.

    Every tensor is [slot, page], and holds probabilities or 0/1 clicks, never logits.
    """

    family: ClassVar[str]
    """`none`: slots do not matter. `position`: examination belongs to the slot. `cascade`: users read down."""

    uses_satisfaction: ClassVar[bool] = False

    def __init__(self, slots: int) -> None:
        super().__init__()

    def conditional(self, relevance: Relevance, clicks: Tensor) -> Tensor:
        """The probability of a click in each slot, knowing the clicks above it."""
        return self.marginal(relevance)

    def marginal(self, relevance: Relevance) -> Tensor:
        """The same, not knowing them."""
        raise NotImplementedError

    @torch.no_grad()
    def sample(self, relevance: Relevance, random: torch.Generator) -> Tensor:
        """Clicks as this model's users would make them, drawn from the top slot down."""
        draws = torch.rand(relevance.attraction.shape, generator=random)
        clicks = torch.zeros_like(draws)
        for slot in range(len(clicks)):
            clicks[slot] = draws[slot] < self.conditional(relevance, clicks)[slot]
        return clicks
