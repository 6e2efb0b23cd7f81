"""Whether a column of whole numbers holds ids or amounts.

An amount's click rate changes smoothly with its value, so a few wide bins predict as well as a rate for each value.
Neighbouring ids have nothing to do with each other, so only a rate for each value predicts. Both are tried, with each
row left out of the rates that predict it. Where the clicks cannot tell, the shape of the histogram decides.
"""

from typing import NamedTuple

import numpy as np

from topslot.types import Floats, Ints, Keys

_BINS = 12
_PRIOR_VIEWS = (10, 50, 250, 1250)  # how strongly a rate is shrunk towards the mean: each way gets its best
_CLEAR = 2.0  # standard errors
_IDS_LEAD = 1.25  # how many times the bins' gain a rate for each value must reach, since an amount generalises further
_ROUGH = 3.0  # neighbouring values' counts differ this many times more than chance would have them
_THIN_TAIL = 0.03  # an amount has less than this share of its rows in one of the outer tenths of its range


class Verdict(NamedTuple):
    """Whether a column's whole numbers are ids or amounts, and whether the evidence is clear."""

    are_ids: bool
    sure: bool


def judge_integers(numbers: Floats, clicks: Floats, views: Floats, ads: Keys | None) -> Verdict:
    """One entry a row. A number that belongs to the ad is judged on ads, or any price would pass for an id."""
    known = np.isfinite(numbers)
    numbers, clicks, views = numbers[known], clicks[known], views[known]
    if ads is not None and len(numbers):
        _, first, ad = np.unique(ads[known], return_index=True, return_inverse=True)
        if np.mean(numbers == numbers[first][ad]) > 0.99:
            numbers, clicks, views = numbers[first], *(np.bincount(ad, x).astype(float) for x in (clicks, views))
    if len(distinct := np.unique(numbers)) < 2:
        return Verdict(are_ids=False, sure=False)
    edges = np.quantile(numbers, np.linspace(0, 1, _BINS + 1)[1:-1], method="nearest")
    by_value, by_bin = (
        _gains(groups, clicks, views) for groups in (distinct.searchsorted(numbers), edges.searchsorted(numbers))
    )
    if _is_clear(by_value) and _is_clear(by_value - _IDS_LEAD * by_bin):
        return Verdict(are_ids=True, sure=True)
    if _is_clear(by_bin):  # a very common id has a bin to itself, so bins may predict for ids too
        lead = by_value.sum() / by_bin.sum()
        if lead < 1:
            return Verdict(are_ids=False, sure=True)
        return Verdict(are_ids=bool(lead > _IDS_LEAD or _shaped_like_ids(numbers)), sure=False)
    return Verdict(are_ids=_shaped_like_ids(numbers), sure=False)


def _gains(groups: Ints, clicks: Floats, views: Floats) -> Floats:
    """For each row, by how much its group's other rows lower the squared error of one rate for all."""
    excess = clicks - views * clicks.sum() / views.sum()
    others_excess, others_views = (np.bincount(groups, terms)[groups] - terms for terms in (excess, views))
    shifts = (others_excess / (others_views + prior) for prior in _PRIOR_VIEWS)
    best: Floats = max((shift * (2 * excess - views * shift) for shift in shifts), key=np.sum)
    return best


def _is_clear(gains: Floats) -> bool:
    """A pair of rows shows up in the gain of each, which doubles the variance of the sum."""
    return bool(gains.sum() > _CLEAR * np.sqrt(2 * np.sum((gains - gains.mean()) ** 2)))


def _shaped_like_ids(numbers: Floats) -> bool:
    """Ids recur, and either fill their range evenly or are common beside values that never occur."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if counts.mean() < 2 or distinct[0] < -1:
        return False
    following = np.append(
        np.where(np.diff(distinct) == np.gcd.reduce(np.diff(distinct).astype(np.int64)), counts[1:], 0), 0
    )
    roughness = np.median((counts - following) ** 2 / (counts + following))
    shares = np.histogram(numbers, 10)[0] / len(numbers)
    return bool(roughness > _ROUGH or min(shares[0], shares[-1]) > _THIN_TAIL)
