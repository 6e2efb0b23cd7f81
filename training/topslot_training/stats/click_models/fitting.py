"""Fits a click model to pages by maximum a posteriori, in memory that follows the pairs and not the pages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from topslot_training.stats.adam import Adam
from topslot_training.stats.click_models.base import ClickModel
from topslot_training.stats.click_models.pages import Pages, Relevance

FLOOR = 1e-4
"""The least probability given to anything, such as a second click under the plain cascade."""

# The precisions of normal priors on logits. A higher one steadies thin pairs and slots, and flattens real differences.
_EFFECT_PRECISION = 3.0
_SATISFACTION_PRECISION = 1.0
_BROWSING_PRECISION = 0.1  # on a model's own parameters; it only keeps those of empty slots finite

_FEWEST_STEPS = 300  # these two set how long a fit takes: with fewer, the richer models stop short and rank too low
_FEWEST_EPOCHS = 4
_BATCH_CELLS = 1 << 17  # slots of pages in a step; more give a steadier gradient and a slower step
_RATE = 0.1  # Adam's first step, in logits. It falls to 0, so a high start costs no precision at the end


@dataclass(frozen=True)
class PageSet:
    """`chunks` gives the same pages each time that it is called."""

    chunks: Callable[[], Iterator[Pages]]
    count: int
    slots: int
    parents: list[Tensor]
    """For each pair, its ad; and its query, if the log has them."""
    click_rate: float


class RelevanceTable(nn.Module):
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

    def forward(self, pages: Pages, satisfaction: bool = True) -> Relevance:
        """Satisfaction is not looked up for a model that has no use for it."""
        table, pairs = self.by_pair(), pages.pairs.flatten()
        attraction = table[0].index_select(0, pairs).view_as(pages.shown) * pages.shown
        return Relevance(
            attraction, table[1].index_select(0, pairs).view_as(attraction) if satisfaction else attraction
        )

    def penalty(self) -> Tensor:
        """The negative log of the prior, but for a constant."""
        squares = torch.stack([effects.square().sum(1) for effects in (self.own, *self.inherited)]).sum(0)
        return squares @ torch.tensor([_EFFECT_PRECISION, _SATISFACTION_PRECISION]) / 2


def negative_log_likelihood(probability: Tensor, pages: Pages) -> Tensor:
    """[slot, page]: of what happened in each slot, given its click probability; 0 in an empty one."""
    happened = torch.lerp(1 - probability, probability, pages.clicks)
    return (FLOOR + (1 - 2 * FLOOR) * happened.clamp(min=0)).log() * -pages.shown


def fit(model: ClickModel, pages: PageSet, seed: int = 0) -> RelevanceTable:
    """Fit `model` in place, and return the relevances that go with it."""
    table, random = RelevanceTable(pages.parents, pages.click_rate), torch.Generator().manual_seed(seed)
    batch = max(_BATCH_CELLS, len(pages.parents[0])) // pages.slots  # a step costs at least one pass over the pairs
    batch = max(1, min(batch, pages.count // 4))
    steps = max(_FEWEST_STEPS, _FEWEST_EPOCHS * pages.count // batch)
    optimiser = Adam([*table.parameters(), *model.parameters()], beta2=0.99)
    starts = [parameter.detach().clone() for parameter in model.parameters()]
    for step, some in zip(range(steps), _batches(pages, batch, random), strict=False):
        loss = negative_log_likelihood(model.conditional(table(some, model.uses_satisfaction), some.clicks), some).sum()
        drift = sum((p - start).square().sum() for p, start in zip(model.parameters(), starts, strict=True))
        prior = (table.penalty() + _BROWSING_PRECISION * drift) * some.clicks.shape[1] / pages.count
        gradients = torch.autograd.grad(loss + prior, optimiser.parameters, allow_unused=True)
        optimiser.update(gradients, _RATE * (1 - step / steps) ** 2)
    return table.requires_grad_(False)


def _batches(pages: PageSet, size: int, random: torch.Generator) -> Iterator[Pages]:
    """Without end. The pages of a chunk are in random order already."""
    while True:
        for chunk in pages.chunks():
            count = chunk.clicks.shape[1]
            edges = torch.linspace(0, count, max(1, round(count / size)) + 1).long().tolist()
            for index in torch.randperm(len(edges) - 1, generator=random).tolist():
                yield chunk.take(slice(edges[index], edges[index + 1]))
