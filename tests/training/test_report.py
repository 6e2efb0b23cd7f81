"""What a version records about its held-out rows, and how its report reads."""

import re

import numpy as np
import polars as pl
import pytest

from making import FIXTURES, market_config, read_log, warehouse
from topslot.scorer import Scorer
from topslot_training import evaluate, refresh, train
from topslot_training.data.scoring import score_rows
from topslot_training.report.charts import Axis
from topslot_training.report.content import as_text, cell
from topslot_training.report.pages import training_page
from topslot_training.report.quality import outcome_warnings
from topslot_training.report.training import training
from topslot_training.stats.held_out_slices import held_out_slices
from topslot_training.stats.importance import feature_importance

GATE = {
    "verdict": "fail",
    "reasons": ["its level jumps"],
    "evidence": ["it predicts 1.5 times as many clicks"],
    "against": "v1",
    "log_loss_difference": {"value": 0.05, "low": 0.025, "high": 0.075},
    "findings": [{"what": "rows repeat", "count": 1200, "examples": ["<b>r1</b>"], "blocking": True}],
}


def manifest_with(metrics=None, **record):
    manifest = Scorer.load(FIXTURES / "models").manifest
    return manifest.model_copy(update={"training": manifest.training | record, "metrics": metrics or manifest.metrics})


def test_the_verdict_and_its_evidence_come_first():
    importance = {"ad": {"value": 0.6, "high": 0.64}, "price": {"value": 0.2, "high": 0.22}}
    manifest = manifest_with(gate=GATE, importance=importance, delay={"hours": [0, 72], "share": [0, 1]})
    manifest = manifest.model_copy(update={"metrics": manifest.metrics | {"log_loss": 0.55}})
    page, text = training_page(manifest), as_text(training(manifest).blocks())
    first_screen = page[: page.index("<h2>")]
    for words in (
        "do not ship",
        "Its level jumps.",
        "1.5 times as many",
        "worse than the current",
        "10% more",
        "1,200",
    ):
        assert words in first_screen and words in text
    assert "&lt;b&gt;r1" in page and "<b>r1" not in page and "`ad` (75.0% ± 5.0%)" in text
    assert re.findall("<h2>(.*?)<", page)[:2] == ["Position bias", "The features that matter"]
    assert "days since the click" in page


def test_a_placement_is_drawn_with_its_own_slots_and_a_rising_curve_is_explained():
    manifest = manifest_with(stages=[{"name": "clicks", "best": 1, "losses": [0.3, 0.2, 0.25]}])
    curve = manifest.curve.model_copy(update={"segment": "place", "segments": {"strip": manifest.curve.positions[:2]}})
    page = training_page(manifest.model_copy(update={"curve": curve}))
    assert [len(points.split()) for points in re.findall('<polyline points="(.*?)"', page)[:2]] == [4, 2]
    assert "kept epoch 1" in page and "memorise" in page


def test_importance_and_slices_of_held_out_rows(market, trained):
    scorer = Scorer(trained.folder)
    rows = next(read_log(market[1] / "log.parquet", market_config()).batches())
    importance = feature_importance(scorer, rows.with_columns(pl.col("feature:hist_views") * 0))
    assert importance["hist_views"]["high"] == 0
    assert 0.05 < 0.9 * importance["text_match"]["value"] < importance["text_match"]["low"]
    assert (moves := [move["value"] for move in importance.values()]) == sorted(moves, reverse=True)
    rows = rows.with_columns(**score_rows(scorer, rows), new_ad=pl.int_range(pl.len()) < 10)
    slices = held_out_slices(scorer, rows, importance)
    assert slices["device"]["mobile"]["rows"] == (market[0].log["device"] == "mobile").sum()
    assert slices["new_ads"]["new"]["rows"] == 10 and "ad_id" not in slices


@pytest.mark.parametrize(
    ("value", "high", "text"),
    [(0.26641, 0.27412, "0.2664 ± 0.0077"), (-1e-9, 0.5, "0.00 ± 0.50"), (2.0, None, "2 ± ?")],
)
def test_an_estimate_has_the_digits_that_its_interval_supports(value, high, text):
    assert cell({"value": value, "high": high}) == text


@pytest.mark.parametrize("values", [[0.0, 0.0], [0.2664, 0.2665], [-3.0, 1e6], [1, 24], [5, 5]])
def test_an_axis_holds_its_values(values):
    axis = Axis.spanning(values, 0, 100, whole=isinstance(values[0], int))
    assert all(0 <= axis.place(value) <= 100 for value in values) and 2 <= len(np.unique(axis.ticks)) <= 8


def test_what_a_user_would_not_notice_is_listed_to_watch(tmp_path):
    impressions, clicks, orders, ads = warehouse(2500)
    ads.write_parquet(table := tmp_path / "ads.parquet")
    ads.head(3).with_columns(ad_id="new" + pl.col("ad_id")).write_parquet(newer := tmp_path / "new.parquet")
    config = {
        "columns": {"time": "time"},
        "features": {"categorical": ["ad_id"], "numeric": ["price"]},
        "events": {"key": ["impression_id"]},
        "tables": {"ads": {"path": str(table), "key": "ad_id"}},
    }
    early_clicks = clicks.filter(pl.col("click_time") < pl.col("click_time").median())
    first = repr(train(impressions, config, tmp_path / "models", clicks=early_clicks, conversions=orders))
    assert "no position bias is removed" in first and "rows outside the events' span" in first
    refresh(tmp_path / "models", {"ads": newer})
    second = train(impressions, config, tmp_path / "models", clicks=clicks, conversions=orders)
    assert "3 refreshed rows of table `ads` are not in the config's files" in repr(second)
    scored = impressions.with_columns(price=0.1)
    assert "is one of this version's features" in repr(
        evaluate(scored, tmp_path / "models", clicks=clicks, baseline="price")
    )


def test_conversions_that_are_clearly_off_get_a_warning():
    def warnings(value, margin):
        return outcome_warnings({"calibration": {"value": value, "low": value - margin, "high": value + margin}})

    assert "0.5" in warnings(0.5, 0.1)[0] and not warnings(0.5, 0.6) and not warnings(1.02, 0.01)
