"""A version of format 2, as the release that brought the format wrote it. It has every kind of feature and a table."""

import shutil

import numpy as np
import polars as pl
import pytest

from making import FIXTURES
from topslot_training import predict, train

STORED = FIXTURES / "format-2"
OUTPUTS = ["pctr", "pcvr", "expected_value", "position_pctr"]


@pytest.fixture
def later():
    """The rows that followed the version's, and the scores that it gave them."""
    rows = pl.read_parquet(STORED / "later.parquet")
    return rows.drop(OUTPUTS), rows[OUTPUTS]


def test_it_scores_by_id_and_by_whole_features_as_it_did(later):
    rows, scores = later
    whole = rows.join(pl.read_parquet(STORED / "ads.parquet"), "ad_id", maintain_order="left")
    for given in (rows, whole):
        np.testing.assert_allclose(predict(given, STORED / "models")[OUTPUTS], scores, rtol=1e-5, atol=1e-6)


def test_it_warm_starts(later, tmp_path):
    (rows, scores), models = later, shutil.copytree(STORED / "models", tmp_path / "models")
    trained = train(rows, STORED / "config.toml", models, warm_start=True)
    assert trained.manifest.training["warm_start"] == (STORED / "models/current").read_text().strip()
    assert trained.manifest.training["history"]["rows"] > 4 * len(rows)
    found = predict(rows, models, version=trained.manifest.version)
    for name in OUTPUTS:
        assert np.median(np.abs(np.log(found[name] / scores[name]))) < 0.15
