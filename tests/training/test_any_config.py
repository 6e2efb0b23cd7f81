"""Whatever the config, the split is sound, the export works, and the service scores as `predict` does.

To hunt for faults, run more draws: `DRAWS=0-300 pytest tests/training/test_any_config.py`.
"""

import json
import os

import numpy as np
import polars as pl
import pytest

from drawing import draw
from making import read_log
from topslot.api.engine import Engine
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot_training import evaluate, explain, predict, train
from topslot_training.config import load_config

SEEDS = range(*map(int, os.environ["DRAWS"].split("-"))) if "DRAWS" in os.environ else (23, 24, 26, 29, 38, 44)


@pytest.mark.parametrize("seed", range(25))
def test_the_latest_tenth_is_held_out_in_whole_requests(seed):
    drawn = draw(seed)
    log = read_log(drawn.log, load_config(drawn.config), sizes=drawn.options.get("sizes"))
    *earlier, held_out = log.parts()
    earlier, columns = pl.concat(earlier), drawn.config["columns"]
    assert len(earlier) + len(held_out) == log.rows == len(drawn.log)
    if log.rows < 500:
        assert held_out.is_empty()
        return
    assert 0.04 < len(held_out) / log.rows < 0.18
    assert "time" not in columns or earlier["time"].max() <= held_out["time"].min()
    assert "request" not in columns or not set(earlier["request"]) & set(held_out["request"])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_config_trains_and_serves_as_it_predicts(seed, tmp_path):
    drawn = draw(seed)
    older = drawn.log.filter(pl.col("page") < 0.8 * pl.max("page"))
    warm = seed % 3 == 2
    if warm:
        train(older, drawn.config, tmp_path, **drawn.options)
    trained = train(
        drawn.log.tail(-len(older)) if warm else drawn.log, drawn.config, tmp_path, warm_start=warm, **drawn.options
    )
    version, features = trained.manifest.version, trained.manifest.encoder.features
    predicted = predict(drawn.log, tmp_path, version=version)
    assert evaluate(drawn.log, tmp_path, version=version)["calibration"] == pytest.approx(1, abs=0.35)

    engine, page = Engine(Scorer(trained.folder), Settings(models=tmp_path)), pl.col("page") == pl.max("page")
    for rows in (drawn.log.filter(page), drawn.whole.filter(page)):
        context = {f.name: rows[f.name].to_list()[0] for f in features if f.context and f.name in rows}
        own = {f.name: rows[f.name].to_list() for f in features if not f.context and f.name in rows}
        ids = list(range(len(rows)))
        as_rows = [{"id": i, "features": {name: values[i] for name, values in own.items()}} for i in ids]
        for candidates in (as_rows, {"id": ids, "features": own}):
            body = json.dumps({"context": context, "candidates": candidates}).encode()
            for name, served in engine.evaluate("score", body).outputs.items():
                np.testing.assert_allclose(served, predicted.filter(page)[name], rtol=1e-5, atol=1e-5)

    parts = explain(drawn.log.head(3), tmp_path, version=version)
    logit = parts.select(pl.sum_horizontal("base_logit", pl.selectors.starts_with("contribution_"))).to_series()
    np.testing.assert_allclose(1 / (1 + np.exp(-logit)), parts["pctr"], atol=1e-4)
