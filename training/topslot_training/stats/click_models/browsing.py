"""The user browsing model."""

import torch
from torch import Tensor, nn

from topslot_training.stats.click_models.base import ClickModel
from topslot_training.stats.click_models.pages import Relevance


class UserBrowsing(ClickModel):
    """Examination depends on the slot and on where the last click was (Dupret and Piwowarski 2008)."""

    family = "position"

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self.log_unclicked = nn.Parameter(torch.zeros(slots - 1))
        self.log_change = nn.Parameter(torch.zeros(slots, slots))

    def examination(self) -> Tensor:
        """[slot, position of the last click], where position 0 means no click yet."""
        by_slot = nn.functional.pad(self.log_unclicked, (1, 0))[:, None]
        return (by_slot + self.log_change * (torch.arange(len(by_slot)) > 0)).exp()

    def conditional(self, relevance: Relevance, clicks: Tensor) -> Tensor:
        last = torch.zeros(clicks.shape, dtype=torch.int64)
        for position in range(1, len(clicks)):
            last[position] = last[position - 1].masked_fill(clicks[position - 1] > 0, position)
        return relevance.attraction * self.examination().gather(1, last)

    def marginal(self, relevance: Relevance) -> Tensor:
        last = torch.ones_like(relevance.attraction[:1])  # the probability of each position being the last click
        found = []
        for attraction, examination in zip(relevance.attraction, self.examination(), strict=True):
            clicked = last * (attraction * examination[: len(last), None]).clamp(max=1)
            found.append(clicked.sum(0))
            last = torch.cat([last - clicked, found[-1][None]])
        return torch.stack(found)
