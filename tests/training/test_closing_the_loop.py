"""Decision logs and events: joining them, and what a version would have earned."""

import json
from compression import zstd

import msgspec
import polars as pl
import pytest

from live_market import play
from making import FIXTURES, market_config
from topslot.api.engine import Engine
from topslot.api.responses import response_of
from topslot.decisions.records import encode_decision
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot.server.decisions import DecisionLog
from topslot.server.metrics import Metrics
from topslot.settings import Settings
from topslot_training import evaluate
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.reading.cells import numbered_batches


def served(market, trained, folder, pages, explore):
    """Decisions in `folder`, and their events."""
    folder.mkdir()
    engine = Engine(Scorer(trained.folder), Settings(models=folder, explore=explore))
    engine.random.seed(0)
    log = DecisionLog(folder, 1 << 30, Metrics(folder))

    def rank(body):
        decided = engine.decide("rank", engine.evaluate("rank", body))
        log.add(encode_decision(body, decided))
        return msgspec.json.encode(response_of(decided))

    day = play(market[0].market, market[0].market.draw(pages), rank, "r")
    log.close()
    day.events.write_csv(folder.with_suffix(".csv"))
    return day


def test_events_join_once_and_a_torn_line_is_passed_over(market, trained, tmp_path):
    day = served(market, trained, tmp_path / "log", 200, explore=0.5)
    (file,) = (tmp_path / "log").iterdir()
    file.write_bytes(file.read_bytes() * 2 + zstd.compress(b'{"topslot_decision":2,"request":"caf\xc3'))
    stray = pl.DataFrame({"request_id": "unknown", "id": "a", "event": "click"})
    pl.concat([day.events.head(5), stray]).write_ndjson(tmp_path / "late.jsonl")
    events = [tmp_path / "log.csv", tmp_path / "late.jsonl"]
    with open_logs(tmp_path / "log", market_config(), events) as opened:
        rows = pl.concat(rows for rows, _ in numbered_batches(*opened.files, None))
    clicked = rows.filter("click").select(request_id="decision:request", id="ad_id")
    assert len(rows) == 800 and 0.35 < rows["decision:randomized"].mean() < 0.65
    assert sorted(clicked.rows()) == sorted(day.events.filter(event="click").drop("event").rows())
    assert sorted(opened.join.summary().values()) == [1, 1, 5, 800]
    stray.write_csv(tmp_path / "stray.csv")
    with pytest.raises(LogError, match=r"no event matches.*'unknown'"):
        evaluate(tmp_path / "log", trained.folder.parent, events=tmp_path / "stray.csv")
    with pytest.raises(LogError, match="--events"), open_logs(tmp_path / "log", market_config()):
        pass


def test_off_policy_intervals_cover_the_truth(market, trained, tmp_path):
    world = market[0].market
    served(market, trained, tmp_path / "log", 4000, explore=0.6)
    truth = served(market, trained, tmp_path / "greedy", 4000, explore=0)
    policy = evaluate(tmp_path / "log", trained.folder.parent, events=tmp_path / "log.csv")["off_policy"]
    assert policy["reliable"] and policy["value_per_page"]["logged"]["high"] < truth.value
    for method in ("ips", "snips", "doubly_robust"):
        assert policy["value_per_page"][method]["low"] < truth.value < policy["value_per_page"][method]["high"]
    assert world.settings.slots * 4000 > policy["effective_sample_size"] > 1000


def test_without_exploration_another_ranking_cannot_be_judged(market, trained, tmp_path):
    served(market, trained, tmp_path / "log", 300, explore=0)
    (file,) = (tmp_path / "log").iterdir()
    records = [json.loads(line) for line in zstd.decompress(file.read_bytes()).splitlines()]
    for record in records:
        record["page"]["winners"].reverse()
    file.write_text("\n".join(json.dumps(record, separators=(",", ":")) for record in records))
    policy = evaluate(tmp_path / "log", trained.folder.parent, events=tmp_path / "log.csv")["off_policy"]
    assert not policy["reliable"] and "--explore" in policy["warning"]


def test_a_decision_log_of_format_1_still_opens():
    result = evaluate(FIXTURES / "decisions.jsonl", FIXTURES / "models", events=FIXTURES / "events.csv")
    assert (result["rows"], result["off_policy"]["pages"]) == (8, 4)
    assert result["off_policy"]["clicks_per_page"]["logged"]["value"] == 0.5
