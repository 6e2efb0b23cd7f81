"""Which row of a table holds, as refreshes, exports and warm starts follow one another."""

import shutil

import numpy as np
import polars as pl
import pytest

from making import SHUFFLED_COLUMNS, shuffled_log
from topslot.scorer import Scorer
from topslot_training import evaluate, refresh, train

LOG = shuffled_log(pages=1500, ads=30)
START, MIDDLE, END = LOG["time"].gather([0, 3000, -1])
ADS = pl.DataFrame(
    {
        "ad": range(30),
        "title": [f"Size {ad % 5}, shoes" for ad in range(30)],
        "look": [[ad % 5 / 4, ad / 30] if ad % 7 else None for ad in range(30)],
        "price": [10.0 + ad % 5 if ad % 11 else None for ad in range(30)],
        "since": START,
    }
)


def changed(ads, since):
    """Other values for these ads, and for the ad numbers from 30 on."""
    return ADS[[(ad + 2) % 30 for ad in ads]].with_columns(ad=pl.Series(ads), since=pl.lit(since))


def config(table, timed):
    return {
        "columns": SHUFFLED_COLUMNS,
        "features": {"categorical": ["ad"], "text": ["title"], "vectors": ["look"], "numeric": ["price"]},
        "tables": {"ads": {"path": table, "key": "ad", "time": "since" if timed else None}},
        "training": {"epochs": 1},
    }


@pytest.fixture(scope="module")
def firsts(tmp_path_factory):
    """With and without times."""
    folders = {timed: tmp_path_factory.mktemp("first") for timed in (False, True)}
    return {timed: train(LOG.head(3000), config(ADS, timed), models).folder.parent for timed, models in folders.items()}


def assert_holds(scorer, *frames):
    """Each ad's row is the last that the frames have for it, and there are no other ads."""
    rows = pl.concat(frames, how="diagonal_relaxed").unique("ad", keep="last", maintain_order=True)
    stored, given = (
        scorer.encoder.complete({"ad": rows["ad"].to_list()}),
        scorer.encoder.parse(rows.to_dict(as_series=False)),
    )
    np.testing.assert_equal(stored, given)
    assert len(scorer.encoder.tables[0].keys) == len(rows)


def test_a_refresh_in_pieces_takes_each_key_s_latest_row_unless_the_version_has_a_later(firsts, tmp_path, monkeypatch):
    monkeypatch.setattr("topslot_training.data.reading.base.BATCH_ROWS", 7)
    monkeypatch.setattr("topslot.features.tables._ROWS_A_PIECE", 4)
    models, latest = shutil.copytree(firsts[True], tmp_path / "models"), changed(range(20, 40), START + 20)
    outdated = [latest.with_columns(since=START + 10, title=pl.lit("Boots")), changed(range(5), START - 1)]
    rows = pl.concat([latest, *outdated], how="vertical_relaxed").sample(fraction=1, shuffle=True, seed=0)
    assert refresh(models, {"ads": rows}).tables == {"ads": {"added": 10, "replaced": 10, "rows": 40}}
    assert refresh(models, {"ads": outdated[0]}).tables == {"ads": {"added": 0, "replaced": 0, "rows": 40}}
    assert_holds(Scorer.load(models), ADS, latest)


@pytest.mark.parametrize(("timed", "refresh_is_timed"), [(False, False), (True, False), (True, True)])
def test_warm_starts_keep_refreshed_rows_while_the_files_stay_the_same(firsts, tmp_path, timed, refresh_is_timed):
    models, newer = shutil.copytree(firsts[timed], tmp_path / "models"), changed([5, 9, 12, 35], MIDDLE)
    refresh(models, {"ads": newer if refresh_is_timed else newer.drop("since")})
    for rows in (4000, 5000):
        trained = train(LOG.head(rows), config(ADS.reverse(), timed), models, warm_start=True)
        assert trained.promoted and "refreshed rows" not in repr(trained)
        assert_holds(Scorer(trained.folder), ADS, newer)


def test_a_later_export_replaces_or_retires_only_the_refreshed_rows_that_are_older(firsts, tmp_path):
    models, last = shutil.copytree(firsts[True], tmp_path / "models"), changed([36], END + 1)
    refresh(models, {"ads": pl.concat([changed([5, 9, 35], MIDDLE), last])})
    export = pl.concat([ADS, ADS[5].with_columns(since=END)], how="vertical_relaxed")
    trained = train(LOG, config(export, True), models, warm_start=True)
    assert_holds(Scorer(trained.folder), export, changed([9], MIDDLE), last)
    assert "1 refreshed rows of table `ads` are not in the config's files" in repr(trained)


def test_an_export_without_times_replaces_refreshed_rows_once_it_has_changed(firsts, tmp_path):
    models, export = (
        shutil.copytree(firsts[False], tmp_path / "models"),
        pl.concat([ADS, changed([35], START)], how="vertical_relaxed"),
    )
    refresh(models, {"ads": changed([5, 35], MIDDLE)})
    assert_holds(Scorer(train(LOG, config(export, False), models, warm_start=True).folder), export)


def test_evaluate_gives_each_impression_the_row_of_its_own_time(tmp_path, capsys):
    later = changed(range(30), MIDDLE)
    pl.concat([ADS, later], how="vertical_relaxed").write_parquet(file := tmp_path / "ads.parquet")
    train(LOG, config(file, True), models := tmp_path / "models")
    refresh(models, {"ads": (last := changed(range(3, 33), END - 6000).with_columns(pl.col("ad") - 3))})
    history = pl.concat([ADS, later, last], how="vertical_relaxed").with_columns(pl.col("since").cast(pl.Int64))
    joined = LOG.join_asof(history, left_on="time", right_on="since", by="ad", check_sortedness=False)
    whole = joined.drop_nulls(["look", "price"])  # a gap is filled from the version's row
    found, expected = (evaluate(rows, models)["log_loss"] for rows in (whole.select(LOG.columns), whole))
    assert found == pytest.approx(expected, abs=1e-7)
    file.unlink()
    assert evaluate(whole.select(LOG.columns), models)["log_loss"] != pytest.approx(expected, abs=1e-5)
    assert "rows of any age get the latest values of table `ads`" in capsys.readouterr().err
