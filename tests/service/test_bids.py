"""Bids of every type in one auction, from a request's body to its prices."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topslot.api.engine import Engine
from topslot.api.scoring import Scored
from topslot.errors import RequestError
from topslot.features.encoder import Encoder
from topslot.features.schema import Feature, Scaling, Schema
from topslot.settings import Settings

UNIT = Scaling(low=0, high=100, centre=0, width=1, mean=0, deviation=1)


class GivenScores:
    """Stands in for a model: a request states each candidate's outputs as its features."""

    version = "given"

    def __init__(self, outputs=("pctr", "pcvr", "expected_value")):
        features = [Feature(name=name, kind="numeric", scaling=UNIT) for name in outputs]
        self.encoder = Encoder(Schema(features=features), vocabulary=None)
        self.manifest = SimpleNamespace(encoder=self.encoder.schema, held=True)

    def examination(self, inputs):
        return [1, 0.5, 0.25]


def ad(name, bid, bid_type=None, pctr=0.1, pcvr=0.2, value=50, **keys):
    features = {"pctr": pctr, "pcvr": pcvr, "expected_value": value} | keys.pop("features", {})
    return {"id": name, "bid": bid, "bid_type": bid_type, "features": features, **keys}


ENGINE = Engine(GivenScores(), Settings(models=Path()))


def rank(*ads, engine=ENGINE, **rules):
    request = engine.read("rank", json.dumps({"candidates": ads, **rules}).encode())
    outputs = {f.name: np.array(request.features[f.name]) for f in engine.scorer.manifest.encoder.features}
    return engine.rank(Scored(request, request.features, {}, outputs))


def prices(*ads, **rules):
    return {winner.id: winner.price for winner in rank(*ads, **rules).ranked}


def dropped(*ads, **rules):
    return {loser.id: loser.reason for loser in rank(*ads, **rules).dropped}


MANUAL = [
    ad("a", 60, "cpm", pctr=0.02),
    ad("b", 0.8, pctr=0.05),
    ad("c", 30, "cpm", pctr=0.01),
    ad("d", 20, "roas", 0.04),
]


def test_the_example_of_the_manual():
    assert [winner.score for winner in rank(*MANUAL).ranked] == pytest.approx([0.06, 0.04, 0.03, 0.02])
    assert prices(*MANUAL, slots=3) == pytest.approx({"a": 40, "b": 0.6, "c": 20})
    assert prices(*MANUAL, slots=3, pricing="vcg") == pytest.approx({"a": 32.5, "b": 0.5, "c": 20})
    assert prices(*MANUAL, pricing="first_price") == pytest.approx({"a": 60, "b": 0.8, "c": 30, "d": 0.5})


def test_the_higher_reserve_holds_in_the_unit_of_the_price():
    assert prices(ad("a", 60, "cpm", pctr=0.02), reserve=0.5) == pytest.approx({"a": 10})
    assert prices(ad("a", 60, "cpm", pctr=0.02, reserve=12), reserve=0.5) == {"a": 12}
    assert prices(ad("a", 2, reserve=0.1), ad("b", 1, reserve=1.5), reserve=0.5) == {"a": 0.5}


def test_a_value_that_equals_its_reserve_but_for_rounding_is_eligible():
    assert 0.7 * 0.1 < 0.07
    for pricing in ("gsp", "vcg", "first_price"):
        assert prices(ad("a", 0.7, multiplier=0.1), reserve=0.07, pricing=pricing) == {"a": 0.07}
    assert dropped(ad("a", 999_999), reserve=1_000_000) == {"a": "below_reserve"}


def test_an_advertiser_is_text_and_may_come_among_the_features():
    ads = [ad("a", 4, advertiser=7), ad("b", 3, advertiser="7"), ad("c", 2, features={"advertiser": 7.0})]
    ads += [ad("d", 1, advertiser=8, features={"advertiser": 7}), ad("e", 1, advertiser=""), ad("f", 1, advertiser="")]
    assert dropped(*ads, one_per_advertiser=True) == {"b": "same_advertiser", "c": "same_advertiser"}


def test_null_is_the_default():
    nulls = dict.fromkeys(["context", "slots", "reserve", "pricing", "one_per_advertiser", "request_id"])
    assert prices(ad("a", 2, multiplier=None, reserve=None, advertiser=None), ad("b", 1), **nulls) == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("ads", "message"),
    [
        ([ad(7, 1), ad("7", 1)], "'7' is repeated"),
        ([ad("a", 0, "roas")], "above 0"),
        ([ad("a", 1e300, multiplier=1e300)], "finite"),
    ],
)
def test_bids_that_cannot_be_ranked(ads, message):
    with pytest.raises(RequestError, match=message):
        rank(*ads)


def test_a_roas_bid_needs_a_model_of_order_values():
    with pytest.raises(RequestError, match="no expected_value: train it with a `value` column"):
        rank(ad("a", 4, "roas"), engine=Engine(GivenScores(["pctr", "pcvr"]), Settings(models=Path())))


amounts = st.sampled_from([0.5, 1, 2]) | st.floats(0.01, 100)
probabilities = st.sampled_from([0.1, 0.2]) | st.floats(0.001, 1)
any_ad = st.builds(
    ad,
    st.none(),
    amounts,
    st.sampled_from(["cpc", "cpa", "roas", "cpm"]),
    probabilities,
    probabilities,
    amounts,
    multiplier=st.none() | st.floats(0, 2),
    reserve=st.none() | st.floats(0, 2),
)
mixed_ads = st.lists(any_ad, min_size=1, max_size=6).map(lambda ads: [one | {"id": i} for i, one in enumerate(ads)])
rules = st.fixed_dictionaries({"slots": st.none() | st.integers(0, 6), "reserve": st.just(0) | st.floats(0, 1)})


@given(mixed_ads, rules)
def test_nobody_pays_over_their_bid_or_under_their_reserve(ads, rules):
    vcg, gsp, first = (prices(*ads, **rules, pricing=pricing) for pricing in ("vcg", "gsp", "first_price"))
    for i in gsp:
        bid, kind, (pctr, pcvr, value) = ads[i]["bid"], ads[i]["bid_type"], ads[i]["features"].values()
        most = {"cpc": bid, "cpa": bid * pcvr, "roas": pcvr * value / bid, "cpm": bid}[kind]
        most *= 1 if ads[i]["multiplier"] is None else ads[i]["multiplier"]
        least = max(ads[i]["reserve"] or 0, rules["reserve"] * (pctr * 1000 if kind == "cpm" else 1))
        assert least <= vcg[i] <= gsp[i] <= first[i] == pytest.approx(most, rel=2e-7)


@given(mixed_ads, rules, st.floats(1, 10))
def test_a_more_generous_bid_never_ranks_lower(ads, rules, factor):
    first, *others = ads
    generous = first | {"bid": first["bid"] / factor if first["bid_type"] == "roas" else first["bid"] * factor}
    before, after = list(prices(*ads, **rules)), list(prices(generous, *others, **rules))
    assert 0 not in before or after.index(0) <= before.index(0)
