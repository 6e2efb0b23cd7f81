"""Options of training that the usual configs leave alone, and what must not matter."""

import numpy as np
import polars as pl
import pytest
import torch

from making import CURVE, SHUFFLED_COLUMNS, config_of, fitted, rate, shuffled_log
from topslot.cli import main
from topslot.scorer import Scorer
from topslot_training import predict, train
from topslot_training.methods.click import fit

ADS = {"ad": np.arange(20)}


@pytest.mark.parametrize("parts", [[], ["position", "request", "time", "ad"]])
def test_the_order_of_rows_changes_nothing(parts):
    log = shuffled_log(400).with_columns(
        price=pl.col("ad") * 1.5 + pl.col("request") % 3, tags=pl.concat_list("ad", 30)
    )
    config = config_of({part: part for part in parts}, categorical=["ad"], numeric=["price"], lists=["tags"])
    forwards, backwards = (fitted(rows, config)[1](log.head(100)) for rows in (log, log.reverse()))
    np.testing.assert_allclose(forwards, backwards, atol=1e-6)


def test_train_takes_a_file_of_events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = shuffled_log(2000).with_row_index("view")
    clicks = log.filter(click=1).select("view", event=pl.lit("click"))
    pl.concat([clicks, clicks.gather_every(2).with_columns(event=pl.lit("conversion"))]).write_csv("events.csv")
    log.drop("click").write_csv("views.csv")
    config = '[columns]\nposition = "position"\n[features]\ncategorical = ["ad"]\n[events]\nkey = ["view"]'
    (tmp_path / "c.toml").write_text(config + "\n[training]\nepochs = 1")
    main(["train", "views.csv", "--events", "events.csv", "--config", "c.toml", "--models", "m"])
    scores = Scorer.load("m").score(ADS)
    np.testing.assert_allclose(scores["pctr"].reshape(4, 5).mean(0), rate(np.arange(5)), atol=0.06)
    np.testing.assert_allclose(scores["pcvr"], 0.5, atol=0.06)


def test_max_ids_keeps_the_common_ids_and_scores_the_rest_as_unseen():
    log = pl.concat([shuffled_log(3000, ads=5), shuffled_log(200, ads=20, seed=1)])
    _, pctr = fitted(log, config_of({"position": "position"}, categorical=["ad"], max_ids=5, training={"epochs": 1}))
    np.testing.assert_allclose(pctr(ADS)[:5], rate(np.arange(5)), atol=0.04)
    np.testing.assert_allclose(pctr(ADS)[5:], pctr({"ad": ["unseen"]})[0], atol=1e-6)


def test_a_wide_network_learns_in_bfloat16_and_scores_in_float32(monkeypatch):
    monkeypatch.setattr(fit, "has_bfloat16", lambda _: True)
    kinds = set()
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda _, __, out: kinds.add(getattr(out, "dtype", None))
    )
    config = config_of(SHUFFLED_COLUMNS, categorical=["ad"], network={"hidden": [256, 32]}, training={"epochs": 1})
    with hook:
        _, pctr = fitted(shuffled_log(2500), config)
        assert torch.bfloat16 in kinds
        kinds.clear()
        np.testing.assert_allclose(pctr(ADS), rate(ADS["ad"]), atol=0.1)
        assert torch.bfloat16 not in kinds


def test_a_free_bypass_learns_the_positions_itself(tmp_path):
    config = config_of(SHUFFLED_COLUMNS, categorical=["ad"], training={"bypass": "free", "adversarial_weight": 0.1})
    assert not train(shuffled_log(4000), config, tmp_path).manifest.held
    rows = predict(pl.DataFrame({"ad": np.arange(20).repeat(4), "position": np.tile([1, 2, 3, 4], 20)}), tmp_path)
    np.testing.assert_allclose(rows["pctr"][::4], rate(ADS["ad"]), atol=0.07)
    by_position = rows["position_pctr"].to_numpy().reshape(20, 4).mean(0)
    np.testing.assert_allclose(by_position, 0.2 * CURVE, rtol=0.15)
