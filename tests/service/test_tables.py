"""Serving by id from a version's tables, and bringing newer rows in with `topslot refresh`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from making import SHUFFLED_COLUMNS, serving, shuffled_log
from topslot.cli import main
from topslot.errors import LogError
from topslot.features.array_files import GrowingArray, map_array
from topslot.scorer import Scorer
from topslot.versions.listing import listing
from topslot.versions.store import ModelStore
from topslot_training import predict, refresh, train

ADS = pl.DataFrame(
    {
        "ad": range(30),
        "title": [f"Size {ad % 5}, shoes" for ad in range(30)],
        "look": [[ad % 5 / 4, ad / 30] for ad in range(30)],
        "price": [10.0 + ad for ad in range(30)],
        "advertiser": [ad // 2 for ad in range(30)],  # not a feature
    }
)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    ADS.write_parquet(folder / "ads.parquet")
    config = {
        "columns": SHUFFLED_COLUMNS,
        "features": {"categorical": ["ad"], "text": ["title"], "vectors": ["look"], "numeric": ["price"]},
        "tables": {"ads": {"path": str(folder / "ads.parquet"), "key": "ad"}},
        "training": {"epochs": 1},
    }
    train(shuffled_log(pages=1500, ads=30), config, folder / "models", method="pal")
    return folder / "models"


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop, max_floats=100, max_tokens=1000) as running:
        yield running


def columns(ads):
    return {"candidates": {"id": ads["ad"].to_list(), "features": ads.to_dict(as_series=False)}}


def test_ids_whole_features_and_tensors_score_as_predict_does(server, shop):
    expected = pytest.approx(predict(ADS.select("ad"), shop)["pctr"].to_list(), abs=1e-6)
    for ads in (ADS.select("ad"), ADS):
        answer = server.post("/score", json=columns(ads)).json()
        assert answer["scores"]["pctr"] == expected and "unknown" not in answer
    tensors = [("ad", "INT64", [30]), ("title", "BYTES", [30]), ("look", "FP32", [30, 2]), ("price", "FP64", [30])]
    inputs = [
        {"name": name, "datatype": kind, "shape": shape, "data": ADS[name].to_list()} for name, kind, shape in tensors
    ]
    pctr, unknown = server.post("/v2/models/topslot/infer", json={"inputs": inputs}).json()["outputs"]
    assert (pctr["data"], unknown["data"]) == (expected, [False] * 30)


def test_unknown_keys_are_listed_and_counted_and_the_table_names_the_advertiser(server):
    features = [{"ad": 0}, {"ad": 1}, {"ad": 99}, {"ad": 98, "title": "New shoes"}, {"ad": 2}]
    ads = [{"id": f"c{i}", "bid": 10**-i, "features": own} for i, own in enumerate(features)]
    ads[4]["advertiser"] = "0"
    for path in ("/explain", "/score", "/rank"):
        answer = server.post(path, json={"candidates": ads, "one_per_advertiser": True}).json()
        assert answer["unknown"] == ["c2"]
    assert answer["dropped"] == [{"id": name, "reason": "same_advertiser"} for name in ("c1", "c4")]
    assert server.metric('topslot_table_keys_unknown_total{table="ads"}') == 2


def test_prices_in_cents_show_in_the_metrics(server):
    for _ in range(10):
        server.post("/score", json=columns(ADS.with_columns(pl.col("price") * 100)))
    assert server.metric('topslot_feature_out_of_range_total{feature="price"}') == 300
    assert server.metric('topslot_feature_shift{feature="price"}') > 1


@pytest.mark.parametrize(
    ("ads", "message"),
    [
        (pl.DataFrame({"ad": range(51), "look": [[0.0, 1.0]] * 51}), "102 floats"),
        (pl.DataFrame({"ad": [1], "title": "shoes " * 1000}), "1,500 tokens"),
        (pl.DataFrame({"ad": [1], "title": "\ufdfa" * 200}), "1,650 tokens"),
        (pl.DataFrame({"ad": [1], "look": [[0.0]]}), "features.look[0]"),
    ],
)
def test_vectors_and_text_have_limits(server, ads, message):
    answer = server.post("/score", json=columns(ads))
    assert answer.status_code == 422 and message in answer.json()["detail"]


@pytest.fixture
def copy(shop, tmp_path):
    return shutil.copytree(shop, tmp_path / "models")


def test_refresh_adds_and_replaces_rows_without_torch(copy, tmp_path):
    newer = ADS[[4, 9]].with_columns(ad=pl.Series([0, 77]))
    newer.with_columns(pl.col("look").map_elements(lambda look: json.dumps(list(look)), pl.String)).write_csv(
        tmp_path / "new.csv"
    )
    before = Scorer.load(copy)
    code = "import sys, topslot.cli; topslot.cli.main(); assert 'torch' not in sys.modules"
    command = [
        sys.executable,
        "-c",
        code,
        "refresh",
        "--models",
        copy,
        "--table",
        f"ads={tmp_path / 'new.csv'}",
        "--json",
    ]
    said, after = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout), Scorer.load(copy)
    assert (said["version"], said["tables"]) == (after.version, {"ads": {"added": 1, "replaced": 1, "rows": 31}})
    whole = pl.concat([newer, ADS[1:]])
    found = after.score({"ad": whole["ad"].to_list()})["pctr"]
    np.testing.assert_allclose(found, before.score(whole.to_dict(as_series=False))["pctr"], atol=1e-6)
    assert found[0] > 1.02 * before.score({"ad": [0]})["pctr"][0]
    assert after.manifest.trained == before.manifest.created < after.manifest.created


def test_records_of_hundreds_of_fields_are_written_in_pieces(tmp_path):
    records = np.arange(1200 * 500).view([(f"parsed{index}", np.int64) for index in range(500)])
    with GrowingArray(tmp_path / "records.npy") as file:
        assert [file.append(piece) for piece in np.split(records, [1, 99])] == [0, 1, 99]
    np.testing.assert_array_equal(map_array(tmp_path / "records.npy"), records)


def test_refresh_holds_back_a_spoiled_table_and_names_a_missing_column(copy, tmp_path, capsys):
    current, file = ModelStore(copy).current(), tmp_path / "new.parquet"
    ADS.with_columns(pl.col("price") * 100).write_parquet(file)
    with pytest.raises(SystemExit, match="3"):
        main(["refresh", "--models", str(copy), "--table", f"ads={file}"])
    assert "`price` is now missing or outside" in capsys.readouterr().out
    assert listing(copy)["versions"][-1]["verdict"] == "cannot tell"
    ADS.drop("title").write_parquet(file)
    with pytest.raises(LogError, match="no column `title`"):
        refresh(copy, {"ads": file})
    assert ModelStore(copy).current() == current


def test_a_refresh_does_not_end_a_split(copy, tmp_path):
    store = ModelStore(copy)
    ADS.write_parquet(ads := tmp_path / "ads.parquet")
    split = store.start_split(refresh(copy, {"ads": ads}, promote=False).version, 0.1)
    held = refresh(copy, {"ads": ads})
    assert not held.promoted and "split --stop" in held.reasons[0] and store.split() == split
