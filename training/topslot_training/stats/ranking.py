"""Ranking within pages. Arrays hold one entry a row, and `page` numbers the pages from 0, in rising order."""

import numpy as np

from topslot.types import Floats, Ints


class Ranking:
    """Each page's rows from the highest score down. Tied rows share their places, so the logged order never helps."""

    def __init__(self, page: Ints, score: Floats) -> None:
        """Scores may not be negative: a float's bits then sort as the float does, and one sort of integers serves."""
        key = (page.astype(np.int64) << 32) - np.abs(score).astype(np.float32).view(np.int32)
        self._page, self._order = page, key.argsort(kind="stable")
        self._tie = np.cumsum(np.diff(key[self._order], prepend=key[self._order[:1]]) > 0)

    def assign(self, places: Floats) -> Floats:
        """What each row gets, when `places` lists what each page's first, second and later place is worth."""
        given = np.empty(len(places))
        given[self._order] = (np.bincount(self._tie, places) / np.bincount(self._tie))[self._tie]
        return given

    def beaten(self, weight: Floats) -> Floats:
        """For each row, the weight of its page's rows that rank below it. Tied ones count half."""
        by_tie = np.bincount(self._tie, weight[self._order])
        to_page_end = np.bincount(self._page, weight).cumsum()[self._page]
        below = np.empty(len(weight))
        below[self._order] = to_page_end - (by_tie.cumsum() - by_tie / 2)[self._tie]
        return below


def discounts(page: Ints) -> Floats:
    """What DCG pays for each page's places in turn: 1 / log2(1 + rank)."""
    sizes = np.bincount(page)
    ranks = 1 + np.arange(len(page)) - (sizes.cumsum() - sizes)[page]
    worth: Floats = 1 / np.log2(1 + ranks)
    return worth
