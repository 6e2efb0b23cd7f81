"""Rows and their events, from separate files."""

import json

import numpy as np
import polars as pl
import pytest

from making import FIXTURES
from topslot.errors import ConfigError, LogError
from topslot_training.config import load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.loading import read_log
from topslot_training.data.reading.cells import numbered_batches

DAY, START = 86_400, 1_772_323_200
OUTCOMES = ["event:click", "event:conversion", "event:conversion_time", "event:value"]


def joined(log, key=("view",), columns=None, features=("ad",), **events):
    config = {"columns": {"time": "time"} if columns is None else columns, "events": {"key": key}}
    with open_logs(log, load_config(config | {"features": {"categorical": features}}), **events) as opened:
        return pl.concat(rows for file in opened.files for rows, _ in numbered_batches(file, None)), opened


def five_days(rows=5000):
    random = np.random.default_rng(0)
    time = START + np.arange(rows) * (5 * DAY / rows)
    log = pl.DataFrame({"view": random.permutation(rows), "ad": random.integers(9, size=rows), "time": time})
    clicked = log.filter(random.random(rows) < 0.1)
    return log, clicked.select("view", click_time=pl.col("time") + 5)


def test_three_files_give_one_log_however_they_are_partitioned(tmp_path, monkeypatch):
    monkeypatch.setattr("topslot_training.data.joins.join.PARTITION_ROWS", 700)
    monkeypatch.setattr("topslot_training.data.reading.base.BATCH_ROWS", 600)
    monkeypatch.setattr("topslot_training.data.reading.lines.BLOCK_BYTES", 20_000)
    log, clicks = five_days()
    orders = clicks.head(40).select("view", order_time=pl.col("click_time") + 900, order_value=pl.col("view") / 4)
    log.head(3000).write_csv(tmp_path / "a.csv")
    log.tail(2000).cast(dict.fromkeys(["view", "ad", "time"], pl.String)).write_parquet(tmp_path / "b.parquet")
    as_floats = pl.concat([clicks, clicks.head(7)]).cast({"view": pl.Float64})
    as_floats.write_csv(tmp_path / "clicks.txt")
    rows, opened = joined(
        [tmp_path / "a.csv", tmp_path / "b.parquet"], clicks=tmp_path / "clicks.txt", conversions=orders
    )
    expected = log.join(orders, "view", "left", maintain_order="left")
    assert rows["click"].to_list() == log["view"].is_in(clicks["view"].implode()).to_list()
    assert rows.select(OUTCOMES[2:]).rows() == expected.select("order_time", "order_value").rows()
    assert opened.join.summary() == {"repeated events, counted once": 7}
    columns = opened.config.columns
    assert [columns.conversion, columns.conversion_time, columns.value] == OUTCOMES[1:]
    assert read_log(opened.files, opened.config).clicks.sum() == len(clicks) == opened.join.clicks


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("days", [[0], [2], [4], [0, 1, 3, 4], [0, 1, 2, 3, 4]])
def test_rows_outside_the_events_span_are_left_out(days, timed):
    log, clicks = five_days()
    clicks = clicks.filter(((pl.col("click_time") - START) // DAY).cast(int).is_in(days))
    rows, opened = joined(log, clicks=clicks if timed else clicks.select("view"))
    assert len(rows) == pytest.approx(1000 * len(days), abs=60 * (len(days) < 5))
    assert len(rows) + sum(opened.join.left_out.values()) == 5000 and rows["click"].sum() == len(clicks)


def test_late_clicks_do_not_bring_their_days_in():
    log, clicks = five_days()
    late = clicks.gather([30, 150, 260]).with_columns(click_time=START + 4.5 * DAY)
    given = pl.concat([late, clicks.filter(pl.col("click_time") > START + 4 * DAY)])
    for events in (given, given.select("view")):
        assert len(joined(log, clicks=events)[0]) == pytest.approx(1000, abs=300)


def test_an_order_for_an_earlier_run_keeps_the_key_of_its_click():
    log, clicks = five_days()
    first = joined(log.head(1000), clicks=clicks.head(80))[0].filter("click")
    order = pl.DataFrame({"view": [str(first["view"][0]), None], "time": START + 9.0 * DAY, "value": 12.5})
    _, opened = joined(log.tail(4000), clicks=clicks.tail(-80), conversions=order)
    assert opened.join.unmatched_conversions.rows() == [(first["event:key"][0], START + 9 * DAY, 12.5)]
    assert opened.config.columns.conversion is None
    _, continued = joined(log.tail(4000), clicks=clicks, conversions=order, continued=["conversion", "value"])
    assert continued.config.columns.value == "event:value"
    seven = joined(pl.DataFrame({"view": [7], "ad": 1, "time": 0}), clicks=pl.DataFrame({"view": ["7"]}))[0]
    assert seven["event:key"][0] == 12458694585564243450  # versions store these keys


def test_a_key_that_comes_back_goes_to_the_latest_view_and_an_order_to_the_latest_click():
    log = pl.DataFrame({"user": "u", "ad": "a", "time": [1000, 2000, 3000]})
    clicks = pl.DataFrame({"user": "u", "ad": ["a", "a", "b"], "time": [10, 2005, 2005]})
    orders = pl.DataFrame({"user": "u", "ad": "a", "time": [3500, 3500, 4000], "amount": [5, 5, 7]})
    rows, opened = joined(log, ["user", "ad"], clicks=clicks, conversions=orders)
    assert rows.select(OUTCOMES).rows() == [
        (False, False, None, None),
        (True, True, 3500, 12),
        (False, False, None, None),
    ]
    assert (opened.join.clicks, opened.join.unmatched_clicks) == (2, 1)
    assert opened.join.unmatched_examples == ["user 'u' with ad 'b'"]
    assert opened.join.counts["clicks from before or after these rows"] == 1


def test_a_key_that_does_not_tell_rows_apart_is_refused():
    log, clicks = five_days(400)
    with pytest.raises(LogError, match="could each belong to several rows"):
        joined(pl.concat([log, log.with_columns(pl.col("ad") + 1)]), clicks=clicks)
    assert joined(pl.concat([log, log]), clicks=clicks)[0]["click"].sum() == 2 * len(clicks)
    with pytest.raises(ConfigError, match=r"needs events.key.*\['view'\]"):
        joined(log, [], clicks=clicks)
    with pytest.raises(LogError, match=r"no event matches.*view 'x"):
        joined(log, clicks=clicks.select(view="x" + pl.col("view").cast(str)))


def test_a_log_with_its_own_clicks_takes_only_orders():
    log = pl.DataFrame({"view": [1, 2, None], "ad": "a", "click": [1, 1, 0]})
    rows, opened = joined(log, columns={}, conversions=pl.DataFrame({"view": [2]}))
    assert rows.select("click", "event:conversion").rows() == [(1, False), (1, True)]
    assert list(opened.join.left_out.values()) == [1] and opened.config.columns.conversion_time is None


def test_impression_events_pick_the_rows_of_a_plain_log():
    log = pl.DataFrame({"view": [1, 2, 3], "ad": "a"})
    events = pl.DataFrame({"view": [3, 1, 1], "event": ["impression", "impression", "click"], "position": [1, 2, None]})
    rows, opened = joined(log, columns={}, events=events)
    assert rows.select("view", opened.config.columns.position, "click").rows() == [(1, 2, True), (3, 1, False)]


def test_a_bad_row_of_a_joined_log_is_named_by_its_own_line(tmp_path):
    (path := tmp_path / "log.csv").write_text("view,ad,time\n,a,5\n1,a,5\n\n2,b,soon\n")
    _, opened = joined(path, clicks=pl.DataFrame({"view": [1]}))
    with pytest.raises(LogError, match=r"log.csv, line 5: column `time` holds 'soon'"):
        read_log(opened.files, opened.config)
    with pytest.raises(LogError, match="several kinds with --events"):
        joined(path, clicks=pl.DataFrame({"view": [1], "event": "conversion"}))


def test_impression_events_decide_what_was_shown_where(tmp_path):
    scored = {
        "topslot_decision": 2,
        "time": 1798902316.2,
        "model": "v",
        "request_id": 9,
        "scores": {"pctr": [0.1, 0.2]},
    }
    scored["request"] = {"context": {"words": ["blue"]}, "candidates": {"id": [5, 6], "features": {"ad": [1.0, 2.0]}}}
    (tmp_path / "scored.jsonl").write_text(json.dumps(scored, separators=(",", ":")))
    events = pl.DataFrame(
        [
            ("r0", "a2", "impression", 1, True, 0.25),  # it lost the auction, and was shown all the same
            ("r0", "a0", "impression", 2, True, None),
            ("r0", "a1", "click", None, None, None),  # ranked first, but never shown
            ("r1", "a2", "impression", None, None, None),
            ("9", "6", "impression", 3, False, None),
            ("9", "6", "click", None, None, None),
        ],
        ["request_id", "id", "event", "position", "randomized", "propensity"],
        orient="row",
    )
    rows, opened = joined([FIXTURES / "decisions.jsonl", tmp_path], events=events)
    parts = [f"decision:{name}" for name in ("id", "position", "randomized", "propensity", "bid")]
    assert rows.select("ad", "click", *parts).rows() == [
        ("2", False, "a2", 1, True, 0.25, 1.2),
        ("0", False, "a0", 2, True, pytest.approx(1 / 6), 1.0),
        ("2", False, "a2", 1, False, pytest.approx(2 / 3), 1.2),
        ("2", True, "6", 3, False, None, None),
    ]
    assert rows["words"][-1] == '["blue"]' and opened.join.unmatched_clicks == 1
    assert [decision.clicked for decision in opened.decisions] == [[False, False], [False], [], [], [True]]
    _, ranked_only = joined([FIXTURES / "decisions.jsonl", tmp_path], events=events.filter(event="click"))
    assert ranked_only.join.rows == 8 and "calls of /score" in str(ranked_only.join.counts)
