"""From files to versions, and from versions to files."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from making import CURVE, FIXTURES, SHUFFLED_COLUMNS, TOPSLOT, config_of, eventually, rate, shuffled_log
from topslot.api.engine import Engine
from topslot.cli import main
from topslot.errors import LogError, RequestError, VersionError
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.versions.store import ModelStore
from topslot_training import evaluate, inspect, predict, train
from topslot_training.config import load_config
from topslot_training.model.click import ClickNetwork
from two_ranks import SIZES, weights_of_two_ranks

CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"], training={"epochs": 1})
TOML = (
    '[columns]\nclick="click"\nposition="position"\nad="ad"\ntime="time"\n[features]\ncategorical=["ad"]\n[training]\n'
)
ADS = {"ad": list(range(20))}


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="log.parquet"):
        frame.write_parquet(tmp_path / name)
        return tmp_path / name

    return save


def later(frame):
    return frame.with_columns(pl.col("time") + 10**7, pl.col("request") + 10**6)


@pytest.mark.parametrize("method", ["naive", "position-feature", "pal", "shallow-tower"])
def test_a_rival_exports_and_ranks_as_it_predicts(method, saved, tmp_path):
    frame = shuffled_log(1500).with_columns(device=pl.col("request") % 2, words=pl.concat_list(pl.col("ad") % 3, 5))
    config = config_of(
        SHUFFLED_COLUMNS | {"segment": "device"}, categorical=["ad", "device"], lists=["words"], context=["device"]
    )
    trained = train(saved(frame), config.changed("training", epochs=2), tmp_path / "m", method=method)
    engine = Engine(Scorer(trained.folder), Settings(models=tmp_path))
    candidates = [{"id": ad, "bid": 1, "features": {"ad": ad, "words": [ad % 3, 5]}} for ad in range(4)]
    ranked = engine.rank(
        engine.evaluate("rank", json.dumps({"context": {"device": 1}, "candidates": candidates}).encode())
    ).ranked
    page = pl.DataFrame([{"ad": r.id, "device": 1, "words": [r.id % 3, 5], "position": r.position} for r in ranked])
    predict(saved(page, "page.parquet"), tmp_path / "m", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["position_pctr"].to_list() == pytest.approx(
        [r.position_pctr for r in ranked], abs=1e-6
    )
    with pytest.raises(RequestError, match="no pcvr"):
        engine.rank(
            engine.evaluate(
                "rank",
                json.dumps({"context": {"device": 1}, "candidates": [candidates[0] | {"bid_type": "cpa"}]}).encode(),
            )
        )


def test_rank_uses_the_curve_of_the_request_s_segment(saved, tmp_path):
    parts = [
        shuffled_log(4000, seed=n, curve=CURVE**n).with_columns(pl.col("request") + 4000 * n, device=n) for n in (1, 2)
    ]
    config = config_of(
        SHUFFLED_COLUMNS | {"segment": "device"},
        categorical=["ad", "device"],
        context=["device"],
        training={"epochs": 1},
    )
    engine = Engine(Scorer(train(saved(pl.concat(parts)), config, tmp_path / "m").folder), Settings(models=tmp_path))
    for device in (1, 2):
        body = {"context": {"device": device}, "candidates": {"id": [0, 1], "bid": [1, 1], "features": {"ad": [0, 1]}}}
        second = engine.rank(engine.evaluate("rank", json.dumps(body).encode())).ranked[1]
        assert second.position_pctr / second.pctr == pytest.approx(0.6**device, rel=0.15)


def test_the_export_fails_when_the_runtimes_disagree(saved, tmp_path, monkeypatch):
    def spoiled(network):
        network.linear.bias.data.add_(0.01)
        return []

    monkeypatch.setattr(ClickNetwork, "prune", spoiled)
    with pytest.raises(VersionError, match="disagree"):
        train(saved(shuffled_log(200)), CONFIG, tmp_path / "m")
    assert ModelStore(tmp_path / "m").versions() == []


def test_predict_hands_columns_back_unchanged(market, trained, tmp_path):
    rows = (
        market[0]
        .auctions.head(6)
        .with_columns(
            note=pl.Series(["1+1=2", "007", "a,b", "NA", "1.50", None]), position=pl.Series([1, 2, 3, 4, 5, 1])
        )
    )
    rows.write_csv(tmp_path / "in.csv")
    assert predict(tmp_path / "in.csv", trained.folder.parent, tmp_path / "out.csv") == 6
    given, found = (pl.read_csv(tmp_path / name, infer_schema=False) for name in ("in.csv", "out.csv"))
    assert found.drop("pctr", "pcvr", "position_pctr").equals(given)
    ratios = (found["position_pctr"].cast(float) / found["pctr"].cast(float)).to_list()
    assert ratios[:4] == pytest.approx(trained.manifest.curve.table()[0]) and ratios[4] is None
    rows.with_columns(hist_ctr=pl.lit("high")).write_csv(tmp_path / "bad.csv")
    with pytest.raises(LogError, match=r"bad\.csv, line 2: column `hist_ctr`"):
        predict([tmp_path / "in.csv", tmp_path / "bad.csv"], trained.folder.parent, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False).equals(found)


def test_evaluate_reports_the_served_numbers(market, trained, tmp_path):
    log, models = market[1] / "log.parquet", trained.folder.parent
    predict(log, models, tmp_path / "out.parquet")
    rows, result = pl.read_parquet(tmp_path / "out.parquet"), evaluate(log, models)
    happened = np.where(rows["click"], rows["position_pctr"], 1 - rows["position_pctr"])
    assert result["log_loss"] == pytest.approx(-np.log(happened).mean(), rel=1e-5)
    assert result["randomized"]["rows"] == rows["randomized"].sum()
    assert (
        result["conversion"]["snips"]["low"]
        < result["conversion"]["doubly_robust"]["value"]
        < result["conversion"]["snips"]["high"]
    )


def test_the_gate(saved, tmp_path):
    models, frame = tmp_path / "m", later(shuffled_log(4000, seed=1))
    first = train(saved(shuffled_log(4000)), CONFIG, models)
    blind = train(
        saved(frame.with_columns(noise=pl.col("time") % 7)), config_of(SHUFFLED_COLUMNS, categorical=["noise"]), models
    )
    halved = train(saved(frame.with_columns(pl.col("click") * (pl.col("request") % 2))), CONFIG, models)
    assert "clearly worse" in blind.objection and "calibration jumps" in halved.objection
    assert not train(saved(frame), CONFIG, models, promote=False).promoted
    assert (ModelStore(models).current(), len(ModelStore(models).versions())) == (first.manifest.version, 4)


def test_a_warm_start_keeps_old_ads_and_learns_new_ones_and_slots(saved, tmp_path):
    config = CONFIG.changed("columns", conversion="bought")
    old = shuffled_log(5000).with_columns(bought=pl.col("click") * (pl.col("ad") % 2) * (pl.col("time") % 7 > 0))
    train(saved(old), config, tmp_path / "m")
    new = later(shuffled_log(3000, seed=1, curve=np.append(CURVE, 0.2))).with_columns(pl.col("ad") + 20)
    new = new.with_columns(bought=pl.col("click") * (pl.col("request") % 2))
    warm = train(saved(pl.concat([old, new])), config, tmp_path / "m", warm_start=True)
    scores = Scorer(warm.folder).score({"ad": list(range(40))})
    np.testing.assert_allclose(scores["pctr"], rate(np.arange(40)), atol=0.07)
    assert scores["pcvr"][1:20:2].mean() > 0.6 > 0.3 > scores["pcvr"][0:20:2].mean()
    assert (warm.manifest.training["rows"], len(warm.manifest.curve.positions)) == (15_000, 5)


@pytest.mark.parametrize("slots", [1, 2])
def test_a_warm_start_on_shorter_pages_keeps_the_curve(slots, saved, tmp_path):
    train(saved(shuffled_log(5000).with_columns(pl.col("position") - 1)), CONFIG, tmp_path / "m")
    new = later(shuffled_log(1000, seed=1, curve=CURVE[:slots])).with_columns(pl.col("position") - 1)
    warm = train(saved(new), CONFIG, tmp_path / "m", warm_start=True)
    np.testing.assert_allclose(warm.manifest.curve.table()[0], CURVE, rtol=0.15)


def test_a_killed_run_resumes_to_the_same_model(saved, tmp_path):
    (tmp_path / "c.toml").write_text(TOML + "epochs = 6\ncheckpoint_seconds = 0.0\n")
    arguments = [saved(shuffled_log(2000)), "--config", tmp_path / "c.toml", "--models", tmp_path / "m"]
    with subprocess.Popen([*TOPSLOT, "train", *arguments]) as process:
        eventually(lambda: list(tmp_path.glob("m/.checkpoint-*/0.safetensors")), 60)
        process.kill()
    assert (
        "resuming" in subprocess.run([*TOPSLOT, "train", *arguments], capture_output=True, text=True, check=True).stderr
    )
    whole = train(arguments[0], tmp_path / "c.toml", tmp_path / "whole")
    assert Scorer.load(tmp_path / "m").score(ADS)["pctr"] == pytest.approx(
        Scorer(whole.folder).score(ADS)["pctr"], abs=1e-6
    )
    assert not list(tmp_path.glob("m/.checkpoint-*"))


SPOILED_RANK_SCRIPT = """
import dataclasses, importlib, sys
from topslot.cli import main

pipeline = importlib.import_module("topslot_training.commands.train")
decide = pipeline._decide

def spoiled(*arguments):
    if sys.argv[1] == "cannot export":
        raise OSError(sys.argv[1])
    return dataclasses.replace(decide(*arguments), promoted=False, objection=sys.argv[1])

pipeline._decide = spoiled
main(sys.argv[2:])
"""


def test_two_ranks_with_uneven_shards_end_alike(saved, tmp_path):
    frame = shuffled_log(5000).with_columns(bought=pl.col("click") * (pl.col("request") % 2))
    clickless = (pl.col("click") == 0) & (pl.col("request") % 10 == 0)
    saved(frame.filter(~clickless), "a.parquet"), saved(frame.filter(clickless), "b.parquet")
    (tmp_path / "c.toml").write_text(TOML.replace("[features]", 'conversion="bought"\n[features]') + "epochs = 2")
    logs, config = tmp_path / "*.parquet", tmp_path / "c.toml"
    first, second = weights_of_two_ranks(logs, config, tmp_path / "m")
    assert first == second and len(ModelStore(tmp_path / "m").versions()) == 1
    train(logs, config, tmp_path / "alone", sizes=SIZES)
    together, alone = (Scorer.load(tmp_path / name).score(ADS)["pctr"] for name in ("m", "alone"))
    np.testing.assert_allclose(together, rate(np.arange(20)), atol=0.06)
    np.testing.assert_allclose(together, alone, atol=0.02)


@pytest.mark.parametrize("fault", ["held back", "cannot export"])
def test_ranks_end_as_one(fault, saved, tmp_path):
    (tmp_path / "c.toml").write_text(TOML + "epochs = 1")
    (tmp_path / "rank.py").write_text(SPOILED_RANK_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1]), "WORLD_SIZE": "2"}
    options = [saved(shuffled_log(300)), "--config", tmp_path / "c.toml", "--models", tmp_path / "m"]
    command = [sys.executable, tmp_path / "rank.py", fault, "train", *options]
    ranks = [
        subprocess.Popen(command, env=os.environ | place | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    said = [rank.communicate(timeout=120)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == ([3, 3] if fault == "held back" else [1, 1])
    assert fault in said[0] and (fault == "held back" or "rank 0 failed: cannot export" in said[1])


def test_inspect_finds_the_parts_the_leaks_and_the_repeats(market, tmp_path):
    log = market[0].log.head(4000).with_columns(seen_for=pl.col("click") * 3.5, place=pl.col("position"))
    pl.concat([log, log.head(2)]).write_csv(tmp_path / "log.csv")
    result = inspect(tmp_path / "log.csv", write_config=tmp_path / "c.toml")
    guessed, true = load_config(tmp_path / "c.toml"), load_config(market[1] / "config.toml")
    assert guessed.columns == true.columns
    assert {f.name: f for f in guessed.features.declared()} == {f.name: f for f in true.features.declared()}
    assert sorted(finding["count"] for finding in result["findings"]) == [1, 1, 2, 2]
    assert result["findings"][0]["examples"][0].endswith("line 4002")


def test_inspect_reads_a_spreadsheet_s_spellings_or_says_why_not(tmp_path):
    shuffled_log(200).with_columns(
        time=pl.format("3/{}/2026 09:30", pl.col("request") % 12 + 1),
        explore=pl.when(pl.col("request") % 5 == 0).then(pl.lit("Y")).otherwise(pl.lit("N")),
        share=pl.format("{}.5%", "ad"),
        price=pl.when(pl.col("ad") > 2).then(pl.format("{}.5", "ad")).otherwise(pl.lit("#N/A")),
    ).write_csv(tmp_path / "log.csv")
    parts = {column["name"]: column["part"] for column in inspect(tmp_path / "log.csv")["columns"]}
    assert (parts["explore"], parts["price"]) == ("randomized", "numeric")
    assert "not ISO 8601" in parts["time"] and "with a unit" in parts["share"]


def test_compare_and_its_page_keep_names_as_text(saved, tmp_path, capsys):
    name = "<script>$x$"
    frame = shuffled_log(1500).with_columns(random=pl.col("request") % 2 == 0, **{name: pl.col("request") % 2})
    toml = TOML.replace('["ad"]', f'["ad", "{name}"]').replace("[features]", 'randomized="random"\n[features]')
    (tmp_path / "c.toml").write_text(toml + "epochs = 1")
    shared = [str(saved(frame)), "--config", str(tmp_path / "c.toml"), "--json"]
    main(["compare", *shared, "--methods", "adversarial", "naive", "--report", str(tmp_path / "page.html")])
    result = json.loads(capsys.readouterr().out)
    assert result["methods"][1]["difference"]["logged"]["log_loss"]["value"] > 0
    assert "Logged rows alone cannot tell" in (tmp_path / "page.html").read_text()
    main(["train", *shared, "--models", str(tmp_path / "m")])
    page = next(tmp_path.glob("m/*/report.html")).read_text()
    assert "&lt;script&gt;$x$" in page and "<script" not in page and "<svg" in page


def test_kdd_2012(shared, tmp_path):
    train(shared / "data/kdd2012/train.csv", shared / "configs/kdd2012.toml", tmp_path)
    assert evaluate(shared / "data/kdd2012/test.csv", tmp_path)["log_loss"] <= 0.428


def test_predict_keeps_a_row_whose_features_are_all_missing(tmp_path):
    (tmp_path / "rows.csv").write_text("ad,price,words\n1,2,red\n,,\n3,1,\n")
    assert predict(tmp_path / "rows.csv", FIXTURES / "models", tmp_path / "out.csv") == 3


@pytest.mark.parametrize(
    "features",
    [
        {"numeric": ["x", "empty"]},
        {"lists": ["words"]},
        {"categorical": ["ad"], "numeric": ["x"], "context": ["ad", "x"]},
        {"categorical": ["ad", "empty"], "numeric": ["x"], "context": ["x"]},
    ],
)
def test_any_mix_of_features_trains_and_serves(features, saved, tmp_path):
    frame = shuffled_log(200).with_columns(x=pl.col("ad") / 2, empty=None, words=pl.concat_list("ad"), random=True)
    config = config_of({"position": "position", "randomized": "random", "conversion": "bought"}, **features)
    trained = train(saved(frame.with_columns(bought=pl.col("click") * (pl.col("ad") % 2))), config, tmp_path / "m")
    scores = Scorer(trained.folder).score({"id": "abc"}, frame.row(0, named=True))
    assert [len(values) for values in scores.values()] == [3, 3] and 0.02 < scores["pctr"][0] < 0.6
