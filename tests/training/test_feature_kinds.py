"""What training finds in text, vectors, histories, pairs, tables and time, on logs whose true rates are known."""

import numpy as np
import polars as pl
import pytest

from making import CURVE, SHUFFLED_COLUMNS, config_of, fitted, rate, read_log, shuffled_log
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training import predict, train
from topslot_training.config import load_config

HIGH, LOW = 0.4, 0.05


def log_of(random, high, **columns):
    """Rows that are clicked at the HIGH rate where `high`, and else at the LOW one."""
    return pl.DataFrame(columns).with_columns(click=random.random(len(high)) < np.where(high, HIGH, LOW))


def assert_rates(pctr, high):
    high = np.asarray(high)
    assert pctr[high].mean() == pytest.approx(HIGH, abs=0.07) and pctr[~high].mean() == pytest.approx(LOW, abs=0.03)


@pytest.mark.parametrize(
    ("spell", "between", "query", "title", "other"),
    [
        (lambda n: f"w{n}", " ", "teapot", "Blue TEAPOT, large!", "Blue kettle, large!"),
        (lambda n: chr(0x4E00 + n) + chr(0x5E00 + n), "", "茶壶", "蓝色茶壶特价", "蓝色水杯特价"),
        (lambda n: chr(0x30A1 + n % 80) + chr(0x6E00 + n), "", "靴下", "暖かい靴下セール", "暖かい帽子セール"),
    ],
    ids=["English", "Chinese", "Japanese"],
)
def test_a_title_matches_a_query_by_words_that_training_never_saw(spell, between, query, title, other):
    random = np.random.default_rng(1)
    titles, high = random.integers(2000, size=(5000, 3)), random.random(5000) < 0.3
    queries = np.where(high, titles[:, 1], random.integers(2000, size=5000))
    log = log_of(random, high, query=list(map(spell, queries)), title=[between.join(map(spell, t)) for t in titles])
    data, pctr = fitted(log, config_of(text=["query", "title"], context=["query"]))
    assert data.schema.matches == [("query", "title")]
    assert_rates(pctr({"query": [query, query], "title": [title, other]}), [True, False])


def test_words_and_the_values_of_lists_have_effects():
    random = np.random.default_rng(2)
    first, second = random.integers(8, size=(2, 6000))
    log = log_of(random, first == 0, title=[f"w{a} v{b}" for a, b in zip(first, second, strict=True)])
    log = log.with_columns(tags=pl.col("title").str.split(" "))
    for config in (config_of(text=["title"]), config_of(lists=["tags"])):
        assert_rates(fitted(log, config)[1](log), first == 0)


def test_a_history_tells_how_recently_an_unseen_brand_was_clicked():
    random = np.random.default_rng(3)
    history, place = random.integers(3000, size=(12_000, 5)), random.integers(10, size=12_000)
    brand = np.where(place < 5, history[np.arange(12_000), place % 5], random.integers(3000, size=12_000))
    click = random.random(12_000) < np.array([0.15, 0.15, 0.15, 0.15, 0.5, *[LOW] * 5])[place]
    log = pl.DataFrame({"history": history.tolist(), "brand": brand, "click": click})
    _, pctr = fitted(log, config_of(categorical=["brand"], lists=["history"], context=["history"]))
    found = pctr({"history": [list("abcde")] * 3, "brand": list("ebz")})
    np.testing.assert_allclose(found, [0.5, 0.15, LOW], rtol=0.3)


@pytest.mark.parametrize("widths", [(1024, 1024), (6, 40)])
def test_vectors_match_whatever_their_widths(widths):
    random = np.random.default_rng(4)
    meanings = random.normal(size=(2, 4400, 3))
    encoders = {width: np.linalg.qr(random.normal(size=(width, 3))).Q.T for width in widths}
    query, ad = (
        (meaning @ encoders[width]).astype(np.float32) for meaning, width in zip(meanings, widths, strict=True)
    )
    truth = 1 / (1 + np.exp(1.5 - np.vecdot(*meanings)))
    rows = pl.DataFrame({"query": query, "ad": ad, "click": random.random(4400) < truth})
    _, pctr = fitted(rows.head(4000), config_of(vectors=["query", "ad"], context=["query"]))
    assert np.abs(pctr({"query": query[4000:], "ad": ad[4000:]}) - truth[4000:]).mean() < 0.04 < truth.std() / 4


def test_a_vector_of_another_length_is_a_bad_row():
    rows = pl.DataFrame({"click": [0, 1, 0], "look": [[1.0, 2.0], [3.0], [4.0, 5.0]], "wide": [[0.5] * 1025] * 3})
    with pytest.raises(LogError, match=r"row 2.*a vector of 2 numbers"):
        read_log(rows, config_of(vectors=["look"]))
    with pytest.raises(LogError, match="at most 1024"):
        read_log(rows, config_of(vectors=["wide"]))


def test_the_one_pair_that_matters_is_found():
    random = np.random.default_rng(5)
    ids = {name: random.integers(12, size=10_000) for name in ("city", "shop", "colour", "day", "size")}
    log = log_of(random, high := (ids["city"] + ids["colour"]) % 3 == 0, **ids)
    data, pctr = fitted(log, config_of(categorical=list(ids)))
    assert [set(pair) for pair in data.schema.pairs] == [{"city", "colour"}]
    assert_rates(pctr(log.head(500)), high[:500])


def test_scores_follow_drift():
    """Half of the ads are good in the first three weeks, and the other half in the last."""
    random = np.random.default_rng(6)
    day, ad = np.linspace(0, 28, 16_000), random.integers(10, size=16_000)
    log = log_of(random, (ad % 2 == 0) == (day < 21), ad=ad, time=(1.7e9 + 86400 * day).astype(int))
    _, pctr = fitted(log, config_of({"time": "time", "ad": "ad"}, categorical=["ad"]))
    found = pctr({"ad": range(10)})
    assert found[1::2].mean() > 0.28 and found[::2].mean() < 0.11  # over the whole log they are 0.14 and 0.31


def test_a_placement_has_its_own_slots_and_its_curve_may_rise():
    curves = {"list": CURVE[:3], "grid": np.array([1, 0.6, 0.3, 0.7, 0.35])}
    log = pl.concat(
        shuffled_log(4000, seed=n, curve=curve).with_columns(pl.col("request") + 4000 * n, placement=pl.lit(name))
        for n, (name, curve) in enumerate(curves.items())
    )
    features = {"categorical": ["ad", "placement"], "context": ["placement"], "training": {"epochs": 1}}
    data, pctr = fitted(log, config_of(SHUFFLED_COLUMNS | {"segment": "placement"}, **features))
    for name, found in zip(data.curve.segments, data.curve.table()[1:], strict=True):
        np.testing.assert_allclose(found, curves[name], rtol=0.2)
        np.testing.assert_allclose(pctr({"ad": range(5), "placement": [name] * 5}), rate(np.arange(5)), atol=0.05)


def with_table(table, **keys):
    return {
        "columns": {"time": "time"},
        "features": {"categorical": ["ad", "offer"]},
        "tables": {"ads": {"path": table, "key": "ad", **keys}},
    }


def test_a_row_gets_the_table_of_its_time_and_a_version_the_latest(tmp_path):
    """Each ad is on sale in one half of the log. Joined by key alone, the offer would tell nothing."""
    random, start = np.random.default_rng(7), 1_700_000_000
    ad, late = random.integers(1000, size=6000), np.arange(6000) >= 3000
    log = log_of(random, (ad % 2 == 0) == late, ad=ad, time=start + np.arange(6000))
    offers = [
        (ad, start + 3000 * late, "sale" if (ad % 2 == 0) == late else "none") for ad in range(1000) for late in (1, 0)
    ]
    table = pl.DataFrame(offers, ["ad", "since", "offer"], orient="row")
    scorer = Scorer(train(log, with_table(table, time="since"), tmp_path).folder)
    assert_rates(scorer.score({"ad": range(100)})["pctr"], np.arange(100) % 2 == 0)
    own = pl.DataFrame({"ad": [0, 0, 5000], "offer": [None, "none", "sale"]})
    assert_rates(predict(own, tmp_path)["pctr"].to_numpy(), [True, False, True])


def test_a_repeated_key_is_an_error_and_missing_keys_are_counted():
    log = pl.DataFrame({"ad": [1, 2, 3, 3], "click": [0, 1, 0, 1], "time": 1_700_000_000 + np.arange(4)})
    table = pl.DataFrame({"ad": [1, 2, 2], "offer": list("abc"), "since": 1_700_000_000})
    with pytest.raises(LogError, match=r"key '2' more than once; .*tables\.ads\.time"):
        read_log(log, load_config(with_table(table)))
    with pytest.raises(LogError, match="key '2' more than once at one time"):
        read_log(log, load_config(with_table(table, time="since")))
    ((what, count),) = read_log(log, load_config(with_table(table.head(2)))).findings.counts.items()
    assert count == 2 and "`ads`" in what
