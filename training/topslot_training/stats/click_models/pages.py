"""Pages of results as tensors. Everything is [slot, page], so that a recursion reads one row a step."""

from typing import NamedTuple

from torch import Tensor


class Pages(NamedTuple):
    """What was shown and what was clicked."""

    pairs: Tensor
    """Which (query, ad) pair is in each slot; any valid index where `shown` is 0."""
    shown: Tensor
    """0 for a gap in the positions, and below the end of a short page."""
    clicks: Tensor

    def take(self, pages: slice) -> Pages:
        return Pages(*(tensor[:, pages].contiguous() for tensor in self))


class Relevance(NamedTuple):
    """Probabilities for what is in each slot."""

    attraction: Tensor
    """Of a click once it is looked at; 0 in an empty slot."""
    satisfaction: Tensor
    """That a click on it ends the search."""
