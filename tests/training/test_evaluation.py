"""`evaluate` beside a baseline or another version, and by slices. The version is the stored one of format 1."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

from making import FIXTURES, clone_version, market_config
from topslot.cli import main
from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training import compare, evaluate
from topslot_training.analysis.evaluation.baseline import PositionLevels
from topslot_training.analysis.evaluation.pages import PageCard
from topslot_training.analysis.evaluation.rivals import HeadToHead
from topslot_training.stats.losses import log_loss
from topslot_training.stats.ranking import Ranking, discounts
from topslot_training.stats.slices import Quantiles, SliceSums, summarise_slices

MODELS = FIXTURES / "models"


@pytest.fixture(scope="module")
def log():
    """Later pages whose clicks follow the version exactly. `blind` is its pctr, averaged over the positions."""
    scorer, random, size = Scorer.load(MODELS), np.random.default_rng(0), 16_000
    rows = pl.DataFrame({"ad": random.integers(6, size=size), "price": random.uniform(0, 3, size), "words": "red"})
    pctr = scorer.score({"ad": rows["ad"].to_list(), "price": rows["price"].to_list()}, {"words": ["red"]})["pctr"]
    curve, page = np.array(scorer.manifest.curve.table()[0]), np.arange(size) // 4
    truth = pctr * np.tile(curve, size // 4)
    return rows.with_columns(
        request=page,
        time=1_900_000_000 + page,
        position=np.arange(size) % 4 + 1,
        click=random.random(size) < truth,
        truth=truth,
        blind=pctr * curve.mean(),
        noisy=(pctr * random.lognormal(0, 0.7, size) / 2).clip(0, 0.9),
        device=np.array(["mobile", "desktop", "<tv>"])[page % 3],
    )


def evaluated(rows, folder, name="log.parquet", **options):
    rows.write_csv(folder / name) if name.endswith("csv") else rows.write_parquet(folder / name)
    return evaluate(folder / name, options.pop("models", MODELS), **options)


def test_a_baseline_is_scored_as_it_stands(log, tmp_path):
    result = evaluated(log, tmp_path, baseline="noisy")
    baseline, by_hand = result["baseline"], log_loss(log["click"].to_numpy() * 1, log["noisy"].to_numpy()).mean()
    assert baseline["log_loss"] == pytest.approx(by_hand)
    assert baseline["difference"]["value"] == pytest.approx(result["log_loss"] - by_hand)
    assert baseline["verdict"] == "better" and baseline["ranking"]["differences"]["ndcg"]["low"] > 0


def test_knowing_position_is_no_win(log, tmp_path):
    baseline = evaluated(log, tmp_path, baseline="blind")["baseline"]
    assert baseline["difference"]["high"] < -0.005 and abs(baseline["with_levels"]["difference"]["value"]) < 5e-4
    assert baseline["verdict"] == "cannot tell"
    assert baseline["ranking"]["differences"]["grouped_auc"]["value"] == pytest.approx(0, abs=1e-3)


def test_each_placement_gets_levels_of_its_own():
    rows = pl.DataFrame({"position": [1, 2, 2], "place": list("aab"), "label": [0.4, 0.1, 0.3], "baseline": 0.2})
    levels = PositionLevels.fit([rows.with_columns(weight=1.0)], "old", "place")
    assert levels.add_to(rows)["baseline_with_levels"].to_list() == pytest.approx([0.4, 0.1, 0.3], rel=2e-3)


def test_rows_from_the_time_of_training_name_no_winner(log, tmp_path):
    baseline = evaluated(log.with_columns(pl.col("time") - 500_000_000), tmp_path, baseline="noisy")["baseline"]
    assert baseline["difference"]["high"] < 0 and (baseline["verdict"], baseline["unseen"]) == ("cannot tell", None)


def test_gaps_in_a_baseline_are_left_out_of_both_sides_and_nonsense_is_refused(log, tmp_path):
    gaps = log.head(2000).with_columns(old=pl.when(pl.col("ad") > 1).then("truth"))
    baseline = evaluated(gaps, tmp_path, "log.csv", baseline="old")["baseline"]
    assert baseline["rows"] == gaps["old"].count() and baseline["difference"]["value"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(LogError, match=r"line 2: column `old`.*a probability"):
        evaluated(gaps.with_columns(old=12.5), tmp_path, "log.csv", baseline="old")
    with pytest.raises(LogError, match="`old` is empty"):
        evaluated(gaps.with_columns(old=pl.lit(None, pl.Float64)), tmp_path, baseline="old")


def test_a_version_is_level_with_its_copy(log, tmp_path):
    models = shutil.copytree(MODELS, tmp_path / "models", symlinks=True)
    clone_version(models, Scorer.load(models).version, "copy")
    against = evaluated(log.head(2000), tmp_path, models=models, against="copy")["against"]
    assert (against["model"], against["difference"]["value"], against["verdict"]) == ("copy", 0, "cannot tell")


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_slices_of_any_column(log, tmp_path, name):
    broken = log.with_columns(pl.col("click") & (pl.col("device") != "<tv>"), shop_id=pl.col("request") % 15)
    slices = evaluated(broken, tmp_path, name, by=["device", "price", "position", "shop_id", "words", "time"])["slices"]
    mobile = broken.filter(device="mobile")
    assert slices["device"]["mobile"]["rows"] == len(mobile)
    assert slices["device"]["mobile"]["calibration"] == pytest.approx(mobile["truth"].sum() / mobile["click"].sum())
    assert {label: found["worse"] for label, found in slices["device"].items() if found["worse"]} == {
        "<tv>": ["calibration"]
    }
    assert [found["rows"] for found in slices["price"].values()] == [3200] * 5 and len(slices["time"]) == 5
    assert (list(slices["position"]), len(slices["shop_id"]), list(slices["words"])) == (list("1234"), 15, ["red"])
    assert slices["new_ads"]["new"]["rows"] == (log["ad"] == 5).sum()


def test_the_command_prints_the_verdict_and_its_page_keeps_text_as_text(log, tmp_path, capsys):
    log.write_parquet(tmp_path / "log.parquet")
    command = ["evaluate", str(tmp_path / "log.parquet"), "--models", str(MODELS), "--baseline", "noisy"]
    main([*command, "--by", "device", "--by", "ad", "--report", str(tmp_path / "page.html")])
    assert "This version predicts clicks better than `noisy`." in capsys.readouterr().out
    assert "&lt;tv&gt;" in (page := (tmp_path / "page.html").read_text()) and "<tv>" not in page
    main([*command, "--json"])
    assert set(json.loads(capsys.readouterr().out)["baseline"]["difference"]) == {"value", "low", "high"}


def test_tied_rows_share_their_places():
    page = np.array([0, 0, 0, 1, 1])
    ranking = Ranking(page, np.array([0.1, 0.5, 0.5, 0.0, 0.5]))
    assert ranking.assign(np.array([8.0, 4, 1, 3, 2])).tolist() == [1, 6, 6, 2, 3]
    assert ranking.beaten(np.array([1.0, 0, 2, 1, 0])).tolist() == [0.5, 2, 2, 0.5, 1]
    assert discounts(page) == pytest.approx([1, 1 / np.log2(3), 0.5, 1, 1 / np.log2(3)])


def test_page_measures_by_hand():
    pages = pl.DataFrame(
        {
            "request": pl.Series([1, 1, 2, 2], dtype=pl.UInt64),
            "label": [1.0, 0, 0, 1],
            "pctr": [0.1, 0.2, 0.1, 0.2],
            "bid": [3.0, 1, 1, 1],
            "examination": [1, 0.5, 1, 0.5],
        },
        strict=False,
    ).with_columns(weight=1.0, randomized=True)
    card = PageCard("pctr")
    card.add(pages)
    found = {name: values[0] for kind in card.estimates().values() for name, values in kind.items()}
    expected = {
        "ndcg": (1 / np.log2(3) + 2) / 3,
        "grouped_auc": 2 / 3,
        "clicks_per_page": 4 / 3,
        "value_per_page": 8 / 3,
    }
    assert found == pytest.approx(expected)


def drawn(random, size):
    """Rows of one true probability, in pages of four that are clicked together more often than by chance."""
    request = random.integers(2**64, size=size // 4, dtype=np.uint64).repeat(4)
    label = random.random(size) < random.choice([0.02, 0.38], size // 4).repeat(4)
    return pl.DataFrame({"request": request, "label": label * 1.0, "weight": 1.0, "position": 1, "position_pctr": 0.2})


def test_paired_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    truth = float(np.diff(log_loss(np.array(0.2), np.array([0.3, 0.2])))[0])
    for _ in range(100):
        duel = HeadToHead("old")
        duel.add(drawn(random, 2000).with_columns(old=0.3, randomized=False, unseen=True))
        difference = duel.summary()["difference"]
        covered.append(difference["low"] < truth < difference["high"])
    assert 0.9 <= np.mean(covered) < 1


def test_many_sound_slices_raise_few_alarms():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        rows = drawn(random, 20_000).with_columns(old=0.2 + random.normal(0, 0.002, 20_000))
        sums = SliceSums(list(map(str, range(50))), ["old"]).add(rows, np.arange(20_000) // 400)
        alarms += any(found["worse"] for found in summarise_slices({"x": sums}, 1.0)["x"].values())
    assert alarms <= 2


def test_small_slices_that_were_lucky_raise_no_alarm():
    rows = drawn(np.random.default_rng(0), 72_000)
    sums = SliceSums(list(map(str, range(1000)))).add(rows, np.arange(72_000) // 72)
    found = summarise_slices({"x": sums}, 1.0)["x"].values()
    assert max(one["clicks"] for one in found) >= 30 and not any(one["worse"] for one in found)


def test_a_log_without_times_is_unseen_unless_it_is_the_training_log(market, trained):
    rows, models = market[0].log.drop("time"), trained.folder.parent
    assert evaluate(rows, models, baseline="hist_ctr")["baseline"]["unseen"] is None
    assert evaluate(rows.with_columns(pl.col("click").reverse()), models, baseline="hist_ctr")["baseline"]["unseen"]


def test_quantile_labels_tell_their_edges_apart():
    quantiles = Quantiles.of(np.array([1000.1, 1000.2, 1000.2, 1000.3, np.nan]))
    assert quantiles.labels() == ["up to 1000.1", "1000.1 to 1000.2", "over 1000.2", "(missing)"]
    assert quantiles(np.array([1000.1, 1000.15, 5000, np.nan])).tolist() == [0, 1, 2, 3]


def test_compare_judges_every_method_by_the_same_curve(market):
    """A method that is blind to position may not have its ranking measured as if position did not matter."""
    rows, config = market[0].log.head(12_000), market_config(epochs=1).changed("columns", conversion=None)
    result = compare(rows, config, methods=["adversarial", "naive"], baseline="hist_ctr")
    first, second = (entry["baseline"] for entry in result["methods"])
    assert first["ranking"]["ndcg"] == second["ranking"]["ndcg"] and result["baseline"] == first
    assert first["difference"]["value"] == pytest.approx(result["methods"][0]["log_loss"] - first["log_loss"])
    assert "hist_ctr with levels" in repr(result)
