"""`topslot experiment`, and off-policy estimates from impression events."""

import json

import numpy as np
import polars as pl
import pytest

from making import FIXTURES, config_of, shuffled_log
from topslot.api.engine import Engine
from topslot.cli import main
from topslot.decisions.records import encode_decision
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.versions.split import UNITS, Assignment
from topslot_training import evaluate, experiment, train
from topslot_training.analysis.experiment.arms import Arms
from topslot_training.analysis.experiment.requests import SUMS
from topslot_training.stats.scorecard import interval

MODELS = FIXTURES / "models"
CPC, CPM = {"bid": 2.0}, {"bid": 500.0, "bid_type": "cpm"}


@pytest.fixture(scope="module")
def decide():
    engine = Engine(Scorer.load(MODELS), Settings(models=MODELS))

    def line(number, bids, split=None, **rules):
        """Ad 4 is the fixture's best, and ad 0 its worst."""
        ads = [{"id": ad, "features": {"ad": ad}} | bid for ad, bid in zip("40", bids, strict=False)]
        body = json.dumps({"request_id": f"r{number}", "context": {"words": []}, "candidates": ads, **rules}).encode()
        endpoint = "rank" if bids[0] else "score"
        return encode_decision(body, engine.decide(endpoint, engine.evaluate(endpoint, body)), split) + b"\n"

    return line


def trial(decide, folder, requests, clicked, share=0.5, version="new"):
    """Odd requests are treated. Ad 4 pays 2 for a click, and ad 0 pays 0.5 for being shown."""
    splits = [Assignment("old", version, share, None, unit=i // 2, treated=i % 2 == 1) for i in range(requests)]
    lines = [decide(i, [CPC, CPM], split, pricing="first_price") for i, split in enumerate(splits)]
    (folder / "decisions.jsonl").write_bytes(b"".join([*lines, decide("outside", [CPC])]))
    events = [(f"r{i}", "4", "click", 0.0) for i in range(requests) if clicked(i)] + [("r1", "4", "conversion", 30.0)]
    pl.DataFrame(events, ["request_id", "id", "event", "value"], orient="row").write_csv(folder / "events.csv")
    return folder / "decisions.jsonl", folder / "events.csv"


def test_each_arm_by_hand(decide, tmp_path, capsys):
    decisions, events = trial(decide, tmp_path, 800, lambda i: i % 10 in (0, 1, 3, 5))
    result = experiment(decisions, events)
    totals = ("requests", "units", "impressions", "clicks", "revenue", "conversions", "order_value")
    assert [result["arms"]["old"][name] for name in totals] == [400, 400, 800, 80, 80 * 2 + 200, 0, 0]
    assert [result["arms"]["new"][name] for name in totals] == [400, 400, 800, 240, 240 * 2 + 200, 1, 30]
    assert result["differences"]["revenue"]["value"] == pytest.approx(0.8)
    assert result["arms"]["old"]["calibration"]["value"] == pytest.approx(
        3 * result["arms"]["new"]["calibration"]["value"]
    )
    assert (result["winner"], result["needed"], result["left_out"]["requests from outside any split"]) == (
        "new",
        None,
        1,
    )
    main(["experiment", str(decisions), "--events", str(events), "--report", str(tmp_path / "page.html")])
    assert "topslot models promote new" in capsys.readouterr().out
    assert "wins on revenue" in (tmp_path / "page.html").read_text()
    with pytest.raises(LogError, match="they tried new"):
        experiment(decisions, events, version="other")


def test_shares_that_are_not_as_set_void_the_trial(decide, tmp_path):
    result = experiment(*trial(decide, tmp_path, 400, lambda i: i % 2, share=0.3))
    assert (result["share_check"]["passed"], result["winner"], result["needed"]) == (False, None, None)


def test_a_handful_of_requests_name_no_winner(decide, tmp_path):
    result = experiment(*trial(decide, tmp_path, 20, lambda i: i % 2), metric="clicks")
    assert result["verdict"] == "cannot tell" and result["needed"]["more_requests"] >= 40


def test_decisions_with_no_split_are_refused():
    with pytest.raises(LogError, match="topslot models split"):
        experiment(FIXTURES / "decisions.jsonl", FIXTURES / "events.csv")


def arms_of(random, lift=0.0, users=2000, periods=((0.3, 0.2),)):
    """Users differ in how often they come and click. `periods` give each share and the click rate under it."""
    frames, units, keenness = [], random.integers(UNITS, size=users, dtype=np.uint64), random.gamma(2, 0.5, users)
    for share, rate in periods:
        user = np.arange(users).repeat(random.geometric(0.3, users))
        treated = units[user] < share * UNITS
        clicks = random.poisson(rate * keenness[user] * (1 + lift * treated)) * 1.0
        sums = dict.fromkeys(SUMS, 1.0) | {"clicks": clicks}
        frames.append(pl.DataFrame({"unit": units[user], "treated": treated, "share": share, "time": 0.0} | sums))
    return Arms.of(frames, sum(map(len, frames)))


def test_equal_versions_seldom_win_though_the_share_rose_on_a_busy_day():
    random = np.random.default_rng(0)
    trials = [arms_of(random, periods=((0.1, 0.1), (0.5, 0.4))) for _ in range(100)]
    assert 1 <= sum(arms.sign("clicks") != 0 for arms in trials) <= 10
    assert all(arms.share_check()["passed"] for arms in trials)


def test_the_traffic_asked_for_finds_the_change_and_intervals_cover_it():
    random = np.random.default_rng(0)
    pilots = [arms_of(random, 0.2, users=500) for _ in range(10)]
    times = np.mean([1 + a.traffic_needed("clicks", 0.2)["more_requests"] / a.totals["requests"].sum() for a in pilots])
    trials = [arms_of(random, 0.2, users=int(500 * times)) for _ in range(60)]
    assert 0.65 < np.mean([arms.sign("clicks") == 1 for arms in trials]) < 0.95
    assert np.mean([(gap := interval(arms.difference("clicks")))["low"] < 0.04 < gap["high"] for arms in trials]) > 0.87


def policy_of(folder, lines, events, models=MODELS):
    (folder / "decisions.jsonl").write_bytes(b"".join(lines))
    pl.DataFrame(events).write_ndjson(folder / "events.jsonl")
    return evaluate(folder / "decisions.jsonl", models, events=folder / "events.jsonl")["off_policy"]


@pytest.mark.parametrize("propensities", [True, False])
def test_off_policy_from_scores_and_impressions(decide, tmp_path, propensities):
    """The ad server shows ad 0, but draws either ad on half its pages. Ad 4 is clicked half the time, and 0 never."""
    events = []
    for i in range(400):
        ad = "4" if i % 4 == 0 else "0"
        shown = {"position": 1, "randomized": i % 4 < 2}
        if propensities:
            shown["propensity"] = 0.25 if ad == "4" else 0.75
        events.append({"request_id": f"r{i}", "id": ad, "event": "impression", **shown})
        events += [{"request_id": f"r{i}", "id": ad, "event": "click"}] * (i % 8 == 0)
    policy = policy_of(tmp_path, [decide(i, [{}, {}]) for i in range(400)], events)
    found = {method: estimate["value"] for method, estimate in policy["clicks_per_page"].items()}
    assert found == pytest.approx({"logged": 0.125, "ips": 0.5, "snips": 0.5, "doubly_robust": 0.5})
    assert policy["value_per_page"] is None


def test_a_cpm_bid_is_worth_its_views_whatever_the_clicks(decide, tmp_path):
    events = [{"request_id": "r0", "id": ad, "event": "click"} for ad in "40"]
    policy = policy_of(tmp_path, [decide(i, [CPC, CPM]) for i in range(4)], events)
    assert [found["value"] for found in policy["value_per_page"].values()] == pytest.approx([0.5 + 2 / 4] * 4)


def test_a_roas_bid_is_worth_the_expected_order_over_its_target(tmp_path):
    """Every click brings an order of 40 half the time. At a target of 4 to 1, a click is worth 5."""
    log = shuffled_log(1000).with_columns(bought=pl.col("click") * (pl.col("request") % 2))
    config = config_of({"conversion": "bought", "value": "spent"}, categorical=["ad"], training={"epochs": 1})
    train(log.with_columns(spent=pl.when(pl.col("bought") == 1).then(40.0)), config, tmp_path / "m")
    engine, lines = Engine(Scorer.load(tmp_path / "m"), Settings(models=tmp_path)), []
    for number in range(4):
        ad = {"id": "a", "bid": 4, "bid_type": "roas", "features": {"ad": 4}}
        body = json.dumps({"request_id": f"r{number}", "candidates": [ad]}).encode()
        lines.append(encode_decision(body, engine.decide("rank", engine.evaluate("rank", body)), None) + b"\n")
    policy = policy_of(tmp_path, lines, [{"request_id": "r0", "id": "a", "event": "click"}], tmp_path / "m")
    assert [found["value"] for found in policy["value_per_page"].values()] == pytest.approx([5 / 4] * 4, rel=0.15)


def test_order_values_by_another_name_and_a_unit_that_callers_never_send(decide, tmp_path):
    _, events = trial(decide, tmp_path, 40, lambda i: i % 4 == 1)
    splits = [Assignment("old", "new", 0.5, "user", unit=i, treated=i % 2 == 1) for i in range(40)]
    (decisions := tmp_path / "by-user.jsonl").write_bytes(b"".join(decide(i, [CPC], s) for i, s in enumerate(splits)))
    result = experiment(decisions, pl.read_csv(events).rename({"value": "basket_eur"}), value="basket_eur")
    assert result["arms"]["new"]["order_value"] == 30 and "No two requests shared a `user`" in repr(result)
