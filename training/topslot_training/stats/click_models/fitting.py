"""Fits a click model to pages by maximum a posteriori, in memory that follows the pairs and not the pages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from topslot_training.stats.click_models.base import ClickModel
from topslot_training.stats.click_models.pages import Appeal, Pages

FLOOR = 1e-4
"""The least probability given to anything, such as a second click under the plain cascade."""

_EFFECT_PRECISION = 3.0
_SATISFACTION_PRECISION = 1.0
_HABIT_PRECISION = 0.1
_FEWEST_STEPS = 300
_FEWEST_EPOCHS = 4
_BATCH_CELLS = 1 << 17
_RATE = 0.1


@dataclass(frozen=True)
class PageSet:
    """`chunks` gives the same pages each time that it is called."""

    chunks: Callable[[], Iterator[Pages]]
    count: int
    slots: int
    parents: list[Tensor]
    """For each pair, its ad; and its query, if the log has them."""
    click_rate: float


class Appeals(nn.Module):
    """Each pair's attraction and satisfaction. A thin pair is shrunk towards its ad and its query."""

    def __init__(self, parents: list[Tensor], click_rate: float) -> None:
        super().__init__()
        self._parents = parents
        self.level = nn.Parameter(torch.tensor([click_rate, 0.5]).logit(1e-6))
        self.own = nn.Parameter(torch.zeros(2, len(parents[0])))
        self.inherited = nn.ParameterList(torch.zeros(2, int(ids.max()) + 1) for ids in parents)

    def by_pair(self) -> Tensor:
        """[attraction or satisfaction, pair]"""
        logits = self.own + self.level[:, None]
        for effects, ids in zip(self.inherited, self._parents, strict=True):
            logits = logits + effects.index_select(1, ids)
        return logits.sigmoid()

    def forward(self, pages: Pages, satisfaction: bool = True) -> Appeal:
        table, pairs = self.by_pair(), pages.pairs.flatten()
        attraction = table[0].index_select(0, pairs).view_as(pages.shown) * pages.shown
        return Appeal(attraction, table[1].index_select(0, pairs).view_as(attraction) if satisfaction else attraction)

    def penalty(self) -> Tensor:
        squares = torch.stack([effects.square().sum(1) for effects in (self.own, *self.inherited)]).sum(0)
        return squares @ torch.tensor([_EFFECT_PRECISION, _SATISFACTION_PRECISION]) / 2


def surprise(chance: Tensor, pages: Pages) -> Tensor:
    """The negative log probability of what happened in each slot; 0 in an empty one."""
    happened = torch.lerp(1 - chance, chance, pages.clicks)
    return (FLOOR + (1 - 2 * FLOOR) * happened.clamp(min=0)).log() * -pages.shown


def fit(model: ClickModel, pages: PageSet, seed: int = 0) -> Appeals:
    """Fit `model` in place, and return the appeals that go with it."""
    appeals, random = Appeals(pages.parents, pages.click_rate), torch.Generator().manual_seed(seed)
    batch = max(_BATCH_CELLS, len(pages.parents[0])) // pages.slots  # a step costs at least one pass over the pairs
    batch = max(1, min(batch, pages.count // 4))
    steps = max(_FEWEST_STEPS, _FEWEST_EPOCHS * pages.count // batch)
    optimiser = torch.optim.Adam([*appeals.parameters(), *model.parameters()], _RATE, betas=(0.9, 0.99), fused=True)
    starts = [parameter.detach().clone() for parameter in model.parameters()]
    for step, some in zip(range(steps), _batches(pages, batch, random), strict=False):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps) ** 2
        loss = surprise(model.conditional(appeals(some, model.uses_satisfaction), some.clicks), some).sum()
        habits = sum((p - start).square().sum() for p, start in zip(model.parameters(), starts, strict=True))
        optimiser.zero_grad()
        (loss + (appeals.penalty() + _HABIT_PRECISION * habits) * some.clicks.shape[1] / pages.count).backward()
        optimiser.step()
    return appeals.requires_grad_(False)


def _batches(pages: PageSet, size: int, random: torch.Generator) -> Iterator[Pages]:
    """Without end. The pages of a chunk are in random order already."""
    while True:
        for chunk in pages.chunks():
            count = chunk.clicks.shape[1]
            edges = torch.linspace(0, count, max(1, round(count / size)) + 1).long().tolist()
            for index in torch.randperm(len(edges) - 1, generator=random).tolist():
                yield chunk.take(slice(edges[index], edges[index + 1]))
