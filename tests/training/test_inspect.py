"""What `inspect` makes of a log, and the leaks that `train` refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from making import FIXTURES, config_of, read_log, shuffled_log, warehouse
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training import inspect, predict, train
from topslot_training.analysis.inspection.integers import judge_integers
from topslot_training.config import load_config
from topslot_training.data.leaks import refuse_leaks


def parts(result):
    return {column["name"]: column["part"] for column in result["columns"]}


@pytest.mark.parametrize("seed", range(3))
def test_ids_are_told_from_amounts(seed):
    random, rows = np.random.default_rng(seed), 20_000
    codes, counts = random.integers(200, size=rows), random.geometric(0.04, rows)
    ads = random.integers(400, size=rows)
    prices, campaigns = random.lognormal(7, 0.8, 400).round()[ads], random.integers(25, size=400)[ads]

    def judged(numbers, logits):
        clicks = random.random(rows) < 1 / (1 + np.exp(2 - logits))
        return judge_integers(numbers.astype(float), clicks.astype(float), np.ones(rows), ads)

    assert judged(codes, random.normal(0, 0.6, 200)[codes]) == (True, True)
    assert judged(counts, 0.4 * np.log(counts)) == (False, True)
    assert judged(campaigns, random.normal(0, 0.8, 25)[campaigns]).are_ids
    assert not judged(prices, random.normal(0, 0.6, 400)[ads]).are_ids
    assert [judged(numbers, 0) for numbers in (codes, counts)] == [(True, False), (False, False)]


def test_text_vectors_lists_and_times_in_a_csv(tmp_path):
    random, rows = np.random.default_rng(0), 1200

    def drawn(words, separator, *sizes):
        return [separator.join(random.choice(words, random.integers(*sizes))) for _ in range(rows)]

    columns = {
        "is_attributed": random.choice([-1, 1], rows),
        "click_time": 26030100 + np.arange(rows) // 60,
        "phrase": drawn([f"w{i}" for i in range(40)], " ", 2, 6),
        "unspaced": drawn(list("红色鞋子桌灯椅"), "", 5, 9),
        "town": random.choice([f"Bend{i}, OR" for i in range(50)], rows),
        "tags": drawn([str(10_000 + i) for i in range(30)], ",", 1, 5),
        "embedding": [str(row) for row in random.normal(size=(rows, 3)).round(2).tolist()],
        "colour": random.choice(["red", "NULL", "blue"], rows),
        "c9": random.integers(100, size=rows),
    }
    pl.DataFrame(columns).write_csv(path := tmp_path / "log.csv", include_header=False)
    with pytest.raises(LogError, match=r"header is missing.*--column-names"):
        inspect(path)
    result = inspect(path, write_config=tmp_path / "c.toml", column_names=list(columns))
    kinds = ["click", "time", "text", "text", "categorical", "list", "vector", "categorical", "categorical"]
    assert list(parts(result).values()) == kinds and result["time_span"][0] == "2026-03-01T00:00:00+00:00"
    assert {"is_attributed", "click_time", "colour", "c9"} <= result["unsure"].keys() and "Unsure" in repr(result)
    assert load_config(tmp_path / "c.toml") == load_config(result["config"])
    assert read_log(path, load_config(tmp_path / "c.toml")).clicks.sum() == (columns["is_attributed"] == 1).sum()


def test_the_keys_of_events_and_of_a_table_that_changes(tmp_path):
    impressions, clicks, _, ads = warehouse(400)
    clicks = impressions.join(clicks, "impression_id").unique(["request_id", "ad_id"])
    impressions = impressions.unique(["request_id", "ad_id"]).drop("impression_id")
    history = pl.concat(ads.with_columns(updated_at=pl.date(2023, month, 1)) for month in (1, 2))
    history.write_parquet(tmp_path / "ads.parquet")
    (tmp_path / "configs").mkdir()
    given = {"clicks": clicks.select("request_id", "ad_id", "device"), "tables": [tmp_path / "ads.parquet"]}
    result = inspect(impressions, write_config=tmp_path / "configs/c.toml", **given)
    config = load_config(tmp_path / "configs/c.toml")
    assert config.events.key == ["request_id", "ad_id"] and result["clicks"] == len(clicks)
    assert (config.tables["ads"].key, config.tables["ads"].time) == ("ad_id", "updated_at")
    assert (config.features.text, config.features.numeric) == (["query", "title"], ["price"])
    assert config.features.context == ["query", "device"]


def test_a_table_may_be_a_frame(tmp_path):
    impressions, clicks, _, ads = warehouse(300)
    config = inspect(impressions, clicks=clicks, tables={"ads": ads})["config"] | {"training": {"epochs": 1}}
    trained = train(impressions, config, tmp_path, clicks=clicks)
    assert trained.manifest.training["config"]["tables"]["ads"]["path"] == "a frame"
    rows = impressions.head(9)
    whole = pd.DataFrame(rows.join(ads, "ad_id", maintain_order="left").to_dict(as_series=False))
    expected = pytest.approx(predict(rows, tmp_path)["pctr"].to_list(), abs=1e-6)
    assert [Scorer.load(tmp_path).score(frame)["pctr"].tolist() for frame in (rows, whole)] == [expected] * 2


def test_a_decision_log():
    result = inspect(FIXTURES / "decisions.jsonl", events=FIXTURES / "events.csv")
    assert (result["rows"], result["clicks"], parts(result)["ad"]) == (8, 2, "ad, categorical")


@pytest.mark.parametrize(
    ("kind", "mark", "usual"), [("numeric", 9.5, None), ("numeric", 1, 0), ("text", "thanks", None)]
)
def test_a_column_set_only_on_clicked_rows_is_a_leak_however_few(kind, mark, usual):
    def marked(click):
        chosen = (pl.col("click") == click) & (pl.col("click").cum_count().over("click") <= 3)
        return shuffled_log(1000).with_columns(x=pl.when(chosen).then(pl.lit(mark)).otherwise(pl.lit(usual)))

    with pytest.raises(LogError, match="`x` is a leak: it is set on 3 rows, and only on clicked ones"):
        refuse_leaks(read_log(marked(1), config_of(**{kind: ["x"]})))
    assert "only on clicked" in parts(inspect(marked(1)))["x"]
    assert "left out" not in parts(inspect(marked(0)))["x"]


def test_a_warehouse_with_names_of_its_own():
    impressions, clicks, orders, ads = warehouse(600)
    days = {"dt": pl.col("time").dt.date(), "listed": pl.col("time").dt.offset_by("-90d")}
    log = impressions.with_columns(**days).rename({"time": "STAMP", "ad_id": "DISH_ID"})
    dishes = ads.rename({"ad_id": "DISH_ID"}).with_columns(rating=pl.col("price") / 20)
    result = inspect(log, clicks=clicks, conversions=orders.rename({"order_value": "PAID"}), tables={"dishes": dishes})
    assert (result["config"]["columns"]["time"], result["config"]["columns"]["ad"]) == ("STAMP", "DISH_ID")
    assert parts(result)["rating"] == "numeric" and "columns.value" in result["unsure"]["PAID"]
    assert inspect(log.drop("STAMP"), clicks=clicks)["config"]["columns"]["time"] == "dt"


def test_a_list_is_no_request_id_and_a_log_of_bad_rows_says_why():
    log = shuffled_log(100).with_columns(request=pl.concat_list("ad", "request"))
    assert parts(inspect(log))["request"] == "list"
    with pytest.raises(LogError, match=r"no rows to use.*the first bad row.*`request`"):
        inspect(log, config_of({"request": "request"}))


def test_a_position_is_known_by_its_values_and_its_absence_is_said():
    log = shuffled_log(300).with_columns(tile_no=pl.col("position") - 1, stars=pl.col("ad") % 4 + 1).drop("position")
    found = inspect(log.with_columns(prod_model_score=pl.col("ad") / 20))
    assert found["config"]["columns"]["position"] == "tile_no" and "tile_no" in found["unsure"]
    assert "another model's score" in parts(found)["prod_model_score"]
    assert "no position bias is removed" not in repr(found)
    assert "no position bias is removed" in repr(inspect(log.drop("tile_no")))
