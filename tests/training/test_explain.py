"""`topslot explain`, importance and slices on a version with a table, a match, text and noise."""

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training import evaluate, explain, predict, train

FEATURES = {
    "categorical": ["ad", "brand", "mood"],
    "numeric": ["price", "noise"],
    "lists": ["liked"],
    "text": ["title"],
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """An ad is clicked far more if the shopper likes its brand, and more if its title says `sale`."""
    folder, random, size = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), 12_000
    ads = pl.DataFrame({"ad": np.arange(300)}).with_columns(
        brand=pl.format("b{}", pl.col("ad") % 10),
        price=random.uniform(1, 9, 300),
        title=np.where(random.random(300) < 0.3, "Shoes on sale", "Plain shoes"),
        seller=pl.format("s{}", pl.col("ad") % 3),
    )
    ads.write_csv(folder / "ads.csv")
    log = pl.DataFrame({"ad": random.integers(300, size=size), "mood": random.integers(5, size=size)}).with_columns(
        noise=random.normal(size=size),
        liked=pl.Series([[f"b{i}" for i in row] for row in random.integers(10, size=(size, 2))]),
    )
    whole = log.join(ads, on="ad", maintain_order="left").with_columns(
        match=pl.col("liked").list.contains(pl.col("brand"))
    )
    logits = -2.5 + 2 * whole["match"].to_numpy() + whole["title"].str.contains("sale").to_numpy()
    log = log.with_columns(click=random.logistic(size=size) < logits)
    config = {
        "columns": {"ad": "ad"},
        "features": FEATURES,
        "tables": {"ads": {"path": folder / "ads.csv", "key": "ad"}},
    }
    return log, whole, train(log, config, folder / "models").folder.parent


def test_the_parts_add_up_and_go_to_the_features_that_matter(shop):
    log, whole, models = shop
    found = explain(log.head(1200), models)
    assert found.select(pl.exclude("base_logit", "^contribution_.*$")).equals(predict(log.head(1200), models))
    total = found.select(pl.sum_horizontal("base_logit", "^contribution_.*$")).to_series().to_numpy()
    assert total == pytest.approx(logit(found["pctr"].to_numpy()), abs=1e-4)
    matched = found.filter(whole["match"].head(1200))
    assert matched["contribution_liked"].mean() == pytest.approx(matched["contribution_brand"].mean(), rel=0.2)
    assert matched["contribution_liked"].mean() > 0.5 and found["contribution_title"].abs().mean() > 0.2
    assert max(found[f"contribution_{name}"].abs().mean() for name in ("noise", "mood")) < 0.06
    importance = Scorer.load(models).manifest.training["importance"]
    assert set(list(importance)[:3]) == {"liked", "brand", "title"}


def test_a_file_by_key_and_a_request_with_whole_features_agree(shop, tmp_path):
    log, whole, models = shop
    log.head(3).with_columns(pl.col("liked").list.join("|")).write_csv(tmp_path / "rows.csv")
    assert explain(tmp_path / "rows.csv", models, tmp_path / "out.csv") == 3
    written = pl.read_csv(tmp_path / "out.csv")
    direct = Scorer.load(models).explain(whole.head(3).to_dict(as_series=False))
    assert all(written[name].to_numpy() == pytest.approx(values, abs=1e-4) for name, values in direct.items())
    assert explain(log.clear(), models).columns[-1] == "contribution_title"
    with pytest.raises(LogError, match="already has a column `base_logit`"):
        explain(log.head(3).with_columns(base_logit=0), models)


def test_slices_by_a_tables_columns(shop):
    log, whole, models = shop
    slices = evaluate(log, models, by=["brand", "seller", "price"])["slices"]
    for name in ("brand", "seller"):
        assert {label: found["rows"] for label, found in slices[name].items()} == dict(
            whole[name].value_counts().rows()
        )
    assert len(slices["price"]) == 5
    moved = {"features": FEATURES, "tables": {"ads": {"path": "gone.csv", "key": "ad"}}}
    with pytest.raises(LogError, match="need table `ads`"):
        evaluate(log, models, config=moved, by="brand")
