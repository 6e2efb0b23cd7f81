"""How two features of a row match. It works on the values' own hashes, so values that training never saw match too.

Either feature may be one row that stands for all. Each function gives [column, row].
"""

import numpy as np

from topslot.features.parsed import Parsed
from topslot.features.scaling import NUMBER_LIMIT
from topslot.features.schema import OVERLAPS
from topslot.types import Floats, Ints

_ROW_STEP = np.uint64(0xD1B54A32D192ED03)  # odd and well mixed: adding a multiple of it keeps rows' tokens apart


def _sizes(parsed: Parsed) -> Ints:
    return np.ones(parsed.rows, np.int64) if parsed.sizes is None else parsed.sizes


def overlap(first: Parsed, second: Parsed) -> Floats:
    """The OVERLAPS: whether, how often and where the tokens of `second` occur in `first`.

    A history may list its newest entry first or last, so nearness to both ends is given.
    """
    if second.rows < first.rows:
        second = second.take(np.zeros(first.rows, np.int64))
    rows, own_sizes, sizes = second.rows, _sizes(first), _sizes(second)
    owners, tokens, wanted = np.arange(rows).repeat(sizes), first.values, second.values
    if first.rows > 1:
        tokens = tokens + np.arange(rows, dtype=np.uint64).repeat(own_sizes) * _ROW_STEP
        wanted = wanted + owners.view(np.uint64) * _ROW_STEP
    order = tokens.argsort(kind="stable")
    tokens = tokens[order]
    starts = tokens.searchsorted(wanted)
    hits = np.flatnonzero((tokens.take(starts, mode="clip") == wanted) & (second.values != 0))
    found = np.zeros((len(OVERLAPS), rows))
    if len(hits):
        owners, starts, stops = owners[hits], starts[hits], tokens.searchsorted(wanted[hits], "right")
        row_ends = own_sizes.cumsum().take(owners, mode="clip")
        row_starts = row_ends - own_sizes.take(owners, mode="clip")
        count = np.bincount(owners, stops - starts, rows)
        found[0] = count > 0
        found[1] = np.minimum(np.log1p(count), NUMBER_LIMIT)
        found[2] = np.minimum(count / own_sizes, 1)
        found[3] = np.bincount(owners, minlength=rows) / sizes
        np.maximum.at(found[4], owners, 1 / (1 + order[starts] - row_starts))
        np.maximum.at(found[5], owners, 1 / (row_ends - order[stops - 1]))
    return found


def similarity(first: Floats, second: Floats, typical_lengths: float) -> Floats:
    """The SIMILARITIES of two matrices of vectors, and 0 where one is missing.

    `typical_lengths` is the product of their usual lengths, which the dot product is measured against.
    """
    products = np.vecdot(first, second)
    lengths = np.sqrt(np.vecdot(first, first)) * np.sqrt(np.vecdot(second, second))
    found = np.stack((products / np.maximum(lengths, 1e-30), products / typical_lengths))
    return np.where(np.isnan(found), 0, found.clip(-NUMBER_LIMIT, NUMBER_LIMIT))
