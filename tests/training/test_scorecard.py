import numpy as np
import polars as pl
import pytest

from topslot_training.stats.scorecard import Scorecard


def rows_of(labels, weights=1.0):
    requests = np.random.default_rng(0).integers(2**64, size=len(labels), dtype=np.uint64)
    return pl.DataFrame({"label": np.array(labels, float), "weight": weights, "position": 1, "request": requests})


def test_measures_by_hand():
    found = Scorecard().add(rows_of([1, 0, 1, 0], [1.0, 2, 1, 1]), np.array([0.8, 0.4, 0.4, 0.2])).summary()
    loss = -(np.log(0.8) + 2 * np.log(0.6) + np.log(0.4) + np.log(0.8)) / 5
    assert found["log_loss"] == pytest.approx(loss)
    assert found["auc"] == pytest.approx((3 + 1 + 2 * 0.5) / 6)
    assert found["calibration"] == pytest.approx(2.2 / 2)
    assert found["normalized_entropy"] == pytest.approx(loss / -(0.4 * np.log(0.4) + 0.6 * np.log(0.6)))


def test_ties_do_not_favour_the_logged_order():
    assert Scorecard().add(rows_of([1, 1, 0, 0]), np.full(4, 0.3)).summary()["auc"] == 0.5


def test_a_paired_interval_is_as_wide_as_theory_says():
    labels = np.random.default_rng(1).random(20_000) < 0.2
    first, second = (Scorecard().add(rows_of(labels), np.full(20_000, chance)) for chance in (0.2, 0.25))
    gap = second.against(first)["log_loss"]
    assert gap["high"] - gap["value"] == pytest.approx(1.96 * np.log(4 / 3) * 0.4 / np.sqrt(20_000), rel=0.3)
