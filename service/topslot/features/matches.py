"""How two features of a row match. It works on the values' own hashes, so values that training never saw match too.

Either feature may be one row that stands for all. Each function gives [column, row].
"""

from collections.abc import Mapping

import numpy as np

from topslot.features.parsed import Parsed
from topslot.features.scaling import NUMBER_LIMIT, Projection
from topslot.features.schema import OVERLAPS
from topslot.types import Floats, Ints, Keys

_ROW_STEP = np.uint64(0xD1B54A32D192ED03)  # odd and well mixed: adding a multiple of it keeps rows' tokens apart
_SIEVE_BITS = 14  # more lets fewer false matches through, but takes longer to clear
_SIEVE_SHIFT = np.array(64 - _SIEVE_BITS, np.uint64)


def _sizes(parsed: Parsed) -> Ints:
    return np.ones(parsed.rows, np.int64) if parsed.sizes is None else parsed.sizes


def compare(
    match: tuple[str, str],
    parsed: Mapping[str, Parsed],
    projections: Mapping[str, Projection],
    pairing: Ints | None = None,
) -> Floats:
    """A match's numbers. `pairing` gives, for each row of its second feature, the row of the first to compare with."""
    first, second = match
    if first not in projections:
        return overlap(parsed[first], parsed[second], pairing)
    typical_lengths = float(projections[first].length[0] * projections[second].length[0])
    paired = parsed[first] if pairing is None else parsed[first].take(pairing)
    return similarity(paired.values, parsed[second].values, typical_lengths)


def overlap(first: Parsed, second: Parsed, pairing: Ints | None = None) -> Floats:
    """The OVERLAPS: whether, how often and where the tokens of `second` occur in `first`.

    A history may list its newest entry first or last, so nearness to both ends is given.
    """
    if second.rows < first.rows:
        second = second.take(np.zeros(first.rows, np.int64))
    rows, own_sizes, sizes = second.rows, _sizes(first), _sizes(second)
    found = np.zeros((len(OVERLAPS), rows))
    suspects = _possibly_among(second.values, first.values)
    if not len(suspects):
        return found
    if pairing is None:
        pairing = np.arange(rows) if first.rows > 1 else np.zeros(rows, np.int64)
    owners = suspects if second.sizes is None else np.arange(rows).repeat(sizes).take(suspects)
    tokens = first.values + np.arange(first.rows, dtype=np.uint64).repeat(own_sizes) * _ROW_STEP
    hashes, counterparts = second.values[suspects], pairing.take(owners)
    wanted = hashes + counterparts.astype(np.uint64) * _ROW_STEP
    order = tokens.argsort(kind="stable")
    tokens = tokens[order]
    starts = tokens.searchsorted(wanted)
    hits = ((tokens.take(starts, mode="clip") == wanted) & (hashes != 0)).nonzero()[0]
    owners, counterparts = owners[hits], counterparts[hits]
    starts, stops = starts[hits], tokens.searchsorted(wanted[hits], "right")
    row_ends = own_sizes.cumsum().take(counterparts)
    row_starts = row_ends - own_sizes.take(counterparts)
    count = np.bincount(owners, stops - starts, rows)
    found[0] = count > 0
    found[1] = np.minimum(np.log1p(count), NUMBER_LIMIT)
    found[2] = np.minimum(count / own_sizes.take(pairing), 1)
    found[3] = np.bincount(owners, minlength=rows) / sizes
    np.maximum.at(found[4], owners, 1 / (1 + order[starts] - row_starts))
    np.maximum.at(found[5], owners, 1 / (row_ends - order[stops - 1]))
    return found


def _possibly_among(hashes: Keys, others: Keys) -> Ints:
    """The indexes of the hashes whose top bits one of the others has. Few do, and this is far quicker than a search."""
    occupied = np.zeros(1 << _SIEVE_BITS, np.bool_)
    occupied[(others >> _SIEVE_SHIFT).view(np.int64)] = True
    return occupied.take((hashes >> _SIEVE_SHIFT).view(np.int64)).nonzero()[0]


def similarity(first: Floats, second: Floats, typical_lengths: float) -> Floats:
    """The SIMILARITIES of two matrices of vectors, and 0 where one is missing.

    `typical_lengths` is the product of their usual lengths, which the dot product is measured against.
    """
    products = np.vecdot(first, second)
    lengths = np.sqrt(np.vecdot(first, first)) * np.sqrt(np.vecdot(second, second))
    found = np.array((products / np.maximum(lengths, 1e-30), products / typical_lengths))
    np.putmask(found, np.isnan(found), 0)
    return found.clip(-NUMBER_LIMIT, NUMBER_LIMIT, out=found)
