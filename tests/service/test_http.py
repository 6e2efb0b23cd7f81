"""The table of requests in docs/http-api.md, against a real process."""

import asyncio
import copy
import json
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from making import serving
from topslot.api.engine import Engine
from topslot.scorer import Scorer
from topslot.server.batching import Batcher
from topslot.settings import Settings
from topslot_training import predict

CONTEXT = ["keyword", "topic", "device"]
OWN = ["ad_id", "advertiser", "text_match", "page_speed", "price_gap", "hist_ctr", "hist_views"]


@pytest.fixture(scope="module")
def server(trained):
    with serving(trained.folder.parent, max_candidates=50, max_body_bytes=100_000) as running:
        yield running


@pytest.fixture
def ads(market):
    return market[0].auctions.head(8)


@pytest.fixture
def body(ads):
    return in_rows(ads)


def in_rows(ads):
    candidates = [
        {"id": ad["ad_id"], "bid": ad["bid"], "features": {name: ad[name] for name in OWN}} for ad in ads.to_dicts()
    ]
    return {"context": ads.select(CONTEXT).row(0, named=True), "candidates": candidates}


def in_columns(ads):
    columns = {"id": ads["ad_id"].to_list(), "bid": ads["bid"].to_list(), "features": ads[OWN].to_dict(as_series=False)}
    return in_rows(ads) | {"candidates": columns}


def pctr(server, body):
    answer = server.post("/score", json=body)
    assert answer.status_code == 200, answer.text
    scores = answer.json()["scores"]
    return np.array(scores["pctr"] if isinstance(scores, dict) else [score["pctr"] for score in scores])


def test_both_forms_equal_predict(server, ads, trained, tmp_path):
    ads.write_csv(tmp_path / "ads.csv")
    predict(tmp_path / "ads.csv", trained.folder.parent, tmp_path / "out.parquet")
    expected = pl.read_parquet(tmp_path / "out.parquet")
    for form in (in_rows, in_columns):
        np.testing.assert_allclose(pctr(server, form(ads)), expected["pctr"], atol=1e-6)
    answer = server.post("/score", json=in_columns(ads)).json()
    assert (answer["model"], answer["scores"]["id"]) == (trained.manifest.version, ads["ad_id"].to_list())
    np.testing.assert_allclose(answer["scores"]["pcvr"], expected["pcvr"], atol=1e-6)


def test_requests_scored_together_score_as_they_do_alone(market, trained, monkeypatch):
    engine = Engine(Scorer(trained.folder), Settings(models=trained.folder.parent))
    requests = [engine.arrange("score", in_rows(market[0].auctions.slice(16 * i, 1 + i % 5))) for i in range(20)]
    alone = [engine.score(request).outputs["pctr"] for request in requests]
    monkeypatch.setattr(engine.scorer, "run", run := Mock(wraps=engine.scorer.run))

    async def in_one_turn():
        batcher = Batcher()
        return await asyncio.gather(*(batcher.score(engine, request, 1000) for request in requests))

    together = [scored.outputs["pctr"] for scored in asyncio.run(in_one_turn())]
    assert run.call_count == 1
    np.testing.assert_allclose(np.concatenate(together), np.concatenate(alone), atol=1e-6)


def test_rank(server, ads, body, trained):
    body |= {"request_id": "r1", "slots": 6, "reserve": 0.01}
    body["candidates"][0]["bid"] = 0.001
    answer = server.post("/rank", json=body).json()
    ranked, curve = answer["ranked"], trained.manifest.curve.table()[0]
    scores = np.array([c["bid"] for c in body["candidates"]]) * pctr(server, body)
    assert [ad["id"] for ad in ranked] == ads["ad_id"].gather((-scores).argsort()[:6]).to_list()
    assert ranked[0]["price"] == pytest.approx(ranked[1]["score"] / ranked[0]["pctr"])
    assert [ad["position_pctr"] / ad["pctr"] for ad in ranked[:4]] == pytest.approx(curve)
    assert [(ad["position"], ad["position_pctr"]) for ad in ranked[4:]] == [(5, None), (6, None)]
    assert (answer["request_id"], [ad["reason"] for ad in answer["dropped"]]) == ("r1", ["below_reserve", "no_slot"])
    assert server.post("/rank", json=in_columns(ads)).json() == server.post("/rank", json=in_rows(ads)).json()


def test_explanations_add_up_in_both_forms(server, ads):
    rows, columns = (server.post("/explain", json=form(ads)).json()["scores"] for form in (in_rows, in_columns))
    assert pl.DataFrame(rows).equals(pl.DataFrame(columns))
    logits = np.sum([columns[name] for name in ["base_logit", *(f"contribution_{f}" for f in CONTEXT + OWN)]], axis=0)
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), pctr(server, in_rows(ads)), atol=1e-5)
    assert server.post("/explain", json={"candidates": []}).json()["scores"] == []


def test_cpa_bids_and_one_per_advertiser(server, body):
    body["candidates"][0] |= {"bid": 1000, "bid_type": "cpa", "advertiser": 7}
    body["candidates"][1]["advertiser"] = 7
    answer = server.post("/rank", json=body | {"one_per_advertiser": True}).json()
    top = answer["ranked"][0]
    assert top["score"] == pytest.approx(1000 * top["pctr"] * top["pcvr"])
    assert {"id": body["candidates"][1]["id"], "reason": "same_advertiser"} in answer["dropped"]
    assert len(answer["ranked"]) == 1 + len({ad["features"]["advertiser"] for ad in body["candidates"][2:]}) < 7


def test_where_a_feature_is_sent_does_not_matter(server, body):
    moved = copy.deepcopy(body)
    moved["context"] |= {
        "device": "wrong",
        "page_speed": body["candidates"][0]["features"]["page_speed"],
        "unused": [{}],
    }
    del moved["candidates"][0]["features"]["page_speed"]
    for candidate in moved["candidates"]:
        candidate["features"] |= {"device": body["context"]["device"], "other": 1}
        candidate |= {"bid": "ignored", "bid_type": 3}
    np.testing.assert_allclose(pctr(server, moved | {"slots": "ignored"}), pctr(server, body), atol=1e-6)


@pytest.mark.parametrize("value", ["never seen", None, 2**70, 0.5, "\0", ""])
def test_any_category_gets_a_plausible_score(server, body, value):
    usual = pctr(server, body).mean()
    for candidate in body["candidates"]:
        candidate["features"] |= {"ad_id": value, "advertiser": value}
    assert 0.5 < pctr(server, body).mean() / usual < 2


@pytest.mark.parametrize("value", [None, 1e300, -1e300, 0])
def test_any_number_gives_a_probability(server, body, value):
    body["candidates"][0]["features"] |= dict.fromkeys(OWN[2:], value)
    assert 0 < pctr(server, body)[0] < 1


def test_no_candidates(server):
    assert server.post("/score", json={"candidates": []}).json()["scores"] == []
    assert server.post("/score", json={"candidates": {"id": []}}).json()["scores"]["pctr"] == []
    answer = server.post("/rank", json={"candidates": [], "pricing": "vcg"}).json()
    assert answer["ranked"] == answer["dropped"] == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda b: b["context"].pop("topic"), "topic"),
        (lambda b: b["candidates"][3]["features"].pop("hist_ctr"), "hist_ctr"),
        (lambda b: b.update(reserv=1), "reserv"),
        (lambda b: b.update(pricing="second"), "pricing"),
        (lambda b: b["candidates"][1].update(bidd=1), "bidd"),
        (lambda b: b["candidates"][1].pop("bid"), "bid"),
        (lambda b: b["candidates"][1].update(id=b["candidates"][0]["id"]), "repeated"),
        (lambda b: b["candidates"][2].update(bid=-1), "candidates[2].bid"),
        (lambda b: b["candidates"][2].update(bid=True), "candidates[2].bid"),
        (lambda b: b["candidates"][2]["features"].update(hist_ctr="0.1"), "candidates[2].features.hist_ctr"),
        (lambda b: b["candidates"][2]["features"].update(ad_id=["a"]), "candidates[2].features.ad_id"),
        (
            lambda b: b.update(candidates={"id": ["a", "b"], "bid": [1, 1], "features": {"ad_id": ["a"]}}),
            "features.ad_id",
        ),
        (lambda b: b.update(candidates=[{"id": i, "bid": 1} for i in range(51)]), "50"),
    ],
)
def test_a_wrong_request_is_told_where(server, body, change, named):
    change(body)
    answer = server.post("/rank", json=body)
    assert answer.status_code == 422
    assert named in answer.json()["detail"]


@pytest.mark.parametrize(
    "text",
    [b"", b"{", b"[]", b'{"candidates": [], "context": {"unused": "\xff"}}', b'{"context": {"x": ' + b"[" * 50_000],
)
def test_broken_json(server, text):
    assert server.post("/score", content=text).status_code in (400, 422)


@pytest.mark.parametrize("bid", ["NaN", "Infinity", "1e999"])
def test_a_bid_that_is_not_finite(server, body, bid):
    body["candidates"][0]["bid"] = "here"
    assert server.post("/rank", content=json.dumps(body).replace('"here"', bid)).status_code in (400, 422)


def test_the_size_limit_holds_with_or_without_a_length(server):
    assert server.post("/score", content=b" " * 100_001).status_code == 413
    assert server.post("/score", content=iter([b" " * 60_000] * 2)).status_code == 413


def test_status_pages(server, trained):
    model = server.get("/model").json()
    assert (model["version"], model["method"]) == (trained.manifest.version, "adversarial")
    assert model["position_ctr"] == pytest.approx(trained.manifest.training["raw_ctrs"][0])
    assert [server.get(path).status_code for path in ("/healthz", "/readyz", "/docs", "/score")] == [200, 200, 200, 405]
    assert server.client.head("/docs").status_code == 200
    assert "url: 'openapi.json'" in server.get("/docs").text  # relative, for a proxy's path prefix
    assert all(name.isalpha() for name in server.get("/openapi.json").json()["components"]["schemas"])
    for endpoint in ("score", "rank", "explain"):
        assert server.post(f"/{endpoint}", json=server.example(endpoint)).status_code == 200
