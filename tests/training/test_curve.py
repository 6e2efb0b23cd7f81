import numpy as np
import polars as pl
import pytest

from making import CURVE, SHUFFLED_COLUMNS, config_of, market_config, read_log, shuffled_log
from topslot_training.methods.prepared import measure_curve
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.stats.curve.pooling import probability_of_no_bias, trust_in_movement
from topslot_training.stats.curve.posterior import fit_curve
from topslot_training.stats.curve.wins import within_cells

CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"])


def curve_of(frame, config=CONFIG):
    return measure_curve(read_log(frame, config)).curve


def test_win_counts_by_hand():
    rows = pl.DataFrame({"position": [1, 2], "weight": [30.0, 10.0], "label": [0.2, 0.1]})
    np.testing.assert_allclose(within_cells(rows, pl.lit(0), 2).counts, [[0, 0.75], [1.5, 0]])


@pytest.mark.parametrize(
    ("settings", "source"),
    [
        ({"random_share": 0}, "movement"),
        ({"random_share": 0, "update_minutes": 20}, "movement"),
        ({"random_share": 0.1}, "pooled"),
        ({"random_share": 0.25, "private": 1.0}, "randomized"),
        ({"random_share": 0, "users": "baseline"}, "movement"),
    ],
)
def test_the_curve_survives_a_feedback_loop(settings, source):
    simulation = simulate(MarketSettings(pages=40_000, keywords=150, base_ctr=0.1, **settings))
    curve = curve_of(simulation.log, market_config())
    assert (curve.identifiable, curve.source) == (True, source)
    np.testing.assert_allclose(curve.table()[0], simulation.curve, rtol=0.12)


def test_a_log_in_which_no_ad_moves_is_not_identifiable():
    simulation = simulate(MarketSettings(pages=5000, keywords=100, frozen=True))
    curve = curve_of(simulation.log, market_config())
    assert (curve.identifiable, curve.source) == (False, "features")
    assert curve.positions[3].low < simulation.curve[3] < curve.positions[3].examination < 0.7


def test_intervals_cover_the_truth():
    points = [p for seed in range(30) for p in curve_of(shuffled_log(2500, seed=seed)).positions[1:]]
    assert np.mean([p.low <= CURVE[p.position - 1] <= p.high for p in points]) >= 0.88
    assert np.mean([p.high / p.low for p in points]) < 1.5


def test_thin_positions_are_smoothed():
    truth = np.arange(1, 41) ** -0.8
    frame = shuffled_log(400, curve=truth).with_columns(random=True)
    curve = curve_of(frame, CONFIG.changed("columns", randomized="random"))
    np.testing.assert_allclose(curve.table()[0], truth, rtol=0.35)


def test_counts_and_down_sampling_give_the_same_curve():
    frame = shuffled_log(40_000)
    counts = frame.group_by("ad", "position").agg(pl.col("click").sum(), views=pl.len())
    counted = curve_of(
        counts, config_of({"ad": "ad", "position": "position", "impressions": "views"}, categorical=["ad"])
    )
    kept = frame.filter((pl.col("click") > 0) | (np.random.default_rng(1).random(len(frame)) < 0.05))
    sampled = curve_of(kept.with_columns(w=20 - 19 * pl.col("click")), CONFIG.changed("columns", weight="w"))
    np.testing.assert_allclose(counted.table()[0], CURVE, rtol=0.05)
    np.testing.assert_allclose(sampled.table()[0], CURVE, rtol=0.12)


def test_segments_get_curves_only_where_they_differ():
    config = config_of(SHUFFLED_COLUMNS | {"segment": "device"}, categorical=["ad", "device"], context=["device"])
    desktop = shuffled_log(8000).with_columns(device=pl.lit("desktop"))
    for mobile_curve, expected in ((CURVE**2, ["desktop", "mobile"]), (CURVE, [])):
        mobile = shuffled_log(8000, seed=1, curve=mobile_curve).with_columns(
            pl.col("request") + 8000, device=pl.lit("mobile")
        )
        curve = curve_of(pl.concat([desktop, mobile]), config)
        assert list(curve.segments) == expected
        np.testing.assert_allclose(curve.table()[-1], mobile_curve, rtol=0.2)


def test_the_probability_of_no_bias_by_hand():
    """With noise of 0.3 and a bias of 0.4, a gap of 0 is 0.3 / 0.5 times as likely under either bias."""
    assert probability_of_no_bias(0, 0.3**2) == pytest.approx(0.8 / (0.8 + 0.2 * 0.6))
    assert probability_of_no_bias(0.5, 0.05**2) < 1e-6 < 0.5 < probability_of_no_bias(-0.2, 0.1**2)


@pytest.mark.parametrize(
    ("moved", "random", "clicks", "expected"),
    [
        (0.5, 0.65, 220, (0.5, 0.56)),  # a gap of about two standard errors moves the curve only part of the way
        (0.5, 0.65, 20_000, (0.645, 0.655)),
        (1.0, 1.35, 280, (1.0, 1.03)),  # to believe these pages, a lower slot would have to get more attention
    ],
)
def test_random_pages_overrule_moving_ads_as_far_as_their_evidence_goes(moved, random, clicks, expected):
    def wins(examination, count):
        return np.array([[0, examination], [1, 0]]) * count / (1 + examination)

    randomized, movement = wins(random, clicks), wins(moved, 20_000)
    pooled = fit_curve(randomized + trust_in_movement(randomized, movement).share * movement)
    assert expected[0] < np.exp(pooled.mean[1]) < expected[1]
