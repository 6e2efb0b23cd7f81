from itertools import chain
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topslot.auction import Bids, propensities, run_auction, shuffle

money = st.sampled_from([0, 0.5, 1, 2]) | st.floats(0.001, 10)
bidders = st.lists(st.tuples(money, st.sampled_from([0.1, 0.2]) | st.floats(0.001, 1)), min_size=1, max_size=7)
curves = st.lists(st.floats(0.05, 1.2), max_size=5).map(lambda rest: [1, *rest])
slot_counts = st.none() | st.integers(0, 8)
pricings = st.sampled_from(["gsp", "vcg", "first_price"])


def auction(ads, curve=(1,), slots=None, reserve=0.0, pricing="gsp", ids=None, advertisers=None):
    """Each winner's id and price, from the top slot down."""
    ids = ids or list(range(len(ads)))
    bids, pctr = np.array(ads, float).reshape(-1, 2).T.tolist()
    page = run_auction(ids, Bids(bids, pctr, [reserve] * len(ads)), curve, slots, pricing, advertisers)
    assert sorted(chain(page.winners, *page.dropped.values())) == list(range(len(ads)))
    return {ids[i]: price for i, price in zip(page.winners, page.prices, strict=True)}


def test_the_example_of_edelman_ostrovsky_and_schwarz():
    ads = [(10, 0.1), (4, 0.1), (2, 0.1)]
    assert auction(ads, [1, 0.5], 2) == pytest.approx({0: 4, 1: 2})
    assert auction(ads, [1, 0.5], 2, pricing="vcg") == pytest.approx({0: 3, 1: 2})
    assert auction(ads, [1, 0.5], 2, pricing="first_price") == {0: 10, 1: 4}


def test_prices_follow_quality():
    assert auction([(2, 0.05), (1, 0.08), (3, 0.01)], slots=2) == pytest.approx({0: 1.6, 1: 0.375})


def test_slots_past_the_curve_are_priced_as_gsp():
    ads = [(10, 0.1), (6, 0.1), (4, 0.1), (2, 0.1)]
    assert auction(ads, [1, 0.5], pricing="vcg") == pytest.approx({0: 5, 1: 4, 2: 2, 3: 0})


def test_edge_cases():
    assert auction([], pricing="vcg") == {}
    assert auction([(3, 0.1)], reserve=0.5) == {0: 0.5}
    assert auction([(0, 0.1)]) == {0: 0}
    assert auction([(0, 0.1)], reserve=0.01) == {}


def test_an_advertiser_does_not_set_its_own_price():
    ads = [(5, 0.1), (4, 0.1), (1, 0.1), (0.5, 0.1)]
    assert auction(ads, advertisers=["x", "x", None, None]) == pytest.approx({0: 1, 2: 0.5, 3: 0})


@pytest.mark.parametrize("kinds", [400, 7])
def test_a_long_list_is_sorted_by_score_then_id(kinds):
    ads = [(1 + i * 37 % kinds, 0.1) for i in range(400)]
    assert list(auction(ads)) == sorted(range(400), key=lambda i: (-ads[i][0], str(i)))


@given(bidders, curves, slot_counts, money)
def test_price_bounds(ads, curve, slots, reserve):
    gsp, vcg = (auction(ads, curve, slots, reserve, pricing) for pricing in ("gsp", "vcg"))
    assert list(gsp) == list(vcg)
    assert all(reserve <= vcg[i] <= gsp[i] <= ads[i][0] for i in gsp)


@given(bidders, curves, slot_counts, money, pricings, st.randoms())
def test_the_order_of_candidates_changes_nothing(ads, curve, slots, reserve, pricing, random):
    order = random.sample(range(len(ads)), len(ads))
    mixed = auction([ads[i] for i in order], curve, slots, reserve, pricing, ids=order)
    assert list(mixed.items()) == list(auction(ads, curve, slots, reserve, pricing).items())


@given(bidders, slot_counts, money, money)
def test_a_higher_bid_never_loses_a_slot(ads, slots, reserve, more):
    before = [*auction(ads, slots=slots, reserve=reserve), 0]
    after = [*auction([(ads[0][0] + more, ads[0][1]), *ads[1:]], slots=slots, reserve=reserve), 0]
    assert after.index(0) <= before.index(0) or before.count(0) == 1


@given(bidders, curves, money, money)
def test_under_vcg_nobody_gains_by_lying(ads, curve, reserve, lie):
    (value, pctr), attention = ads[0], np.minimum.accumulate(curve)

    def utility(bid):
        page = auction([(bid, pctr), *ads[1:]], curve, len(curve), reserve, "vcg")
        return attention[list(page).index(0)] * (value - page[0]) if 0 in page else 0

    assert utility(lie) <= utility(value) + 1e-9


def test_propensities_are_the_frequencies_of_exploration():
    page = run_auction(list("abcd"), Bids([4, 3, 2, 0.1], [0.1] * 4, [0.5] * 4), [1, 1], 2)
    random, seen, stated = Random(0), np.zeros((2, 4)), np.zeros((2, 4))
    for _ in range(4000):
        shown = shuffle(page, [0.5] * 4, random) if random.random() < 0.3 else page
        seen[[0, 1], shown.winners] += 1 / 4000
        stated[[0, 1], shown.winners] = propensities(shown, 0.3)
    np.testing.assert_allclose(stated, [[0.8, 0.1, 0.1, 0], [0.1, 0.8, 0.1, 0]])
    np.testing.assert_allclose(seen, stated, atol=0.02)
    assert shuffle(page, [0.5] * 4, random).prices == [0.5, 0.5]
