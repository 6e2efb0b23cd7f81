"""Which versions take over."""

import json
import shutil

import polars as pl
import pytest

from making import SHUFFLED_COLUMNS, config_of, shuffled_log
from topslot.cli import main
from topslot.errors import ConfigError
from topslot.versions.store import ModelStore
from topslot_training import train
from topslot_training.commands import train as pipeline
from topslot_training.stats.slices import NEW_ADS

CONFIG = config_of(SHUFFLED_COLUMNS, categorical=["ad"], training={"epochs": 1})
LOG = shuffled_log(5000).with_columns(ad=pl.when(pl.col("request") > 3900).then(pl.col("ad") + 5).otherwise("ad"))
OLD, NEW = LOG.head(16_000), LOG.tail(4000)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(OLD, CONFIG, tmp_path_factory.mktemp("first"))


@pytest.fixture
def models(first, tmp_path):
    return shutil.copytree(first.folder.parent, tmp_path / "models")


def verdict(trained):
    return trained.manifest.training["gate"]["verdict"]


def test_a_first_version_is_promoted_and_says_that_nothing_was_compared(first):
    assert first.promoted and "no current version to compare it with" in repr(first)
    assert first.manifest.training["slices"][NEW_ADS]["new"]["rows"] == (OLD["ad"] >= 20).sum()


@pytest.mark.parametrize("rows", [LOG, OLD], ids=["more rows", "the same rows"])
def test_a_sound_retrain_passes(rows, models):
    trained = train(rows, CONFIG, models, seed=1)
    assert (verdict(trained), ModelStore(models).current()) == ("pass", trained.manifest.version)


def test_without_times_a_sound_retrain_passes_and_lost_clicks_do_not(models):
    config = CONFIG.changed("columns", time=None)
    assert train(LOG, config, models).promoted
    assert not train(LOG.with_columns(pl.col("click") * (pl.col("request") % 5 == 0)), config, models).promoted


def test_a_version_that_would_refuse_the_current_callers_is_held_back(first, models):
    config = config_of(SHUFFLED_COLUMNS, categorical=["ad", "device"], training={"epochs": 1})
    trained = train(LOG.with_columns(device=pl.col("request") % 2), config, models)
    assert (verdict(trained), ModelStore(models).current()) == ("cannot tell", first.manifest.version)
    assert "refuses requests that leave out device" in trained.objection


def test_a_worse_model_fails(first, models):
    blind = train(LOG.with_columns(x=pl.col("time") % 7), config_of(SHUFFLED_COLUMNS, categorical=["x"]), models)
    assert verdict(blind) == "fail" and "clearly worse" in blind.objection
    assert ModelStore(models).current() == first.manifest.version


@pytest.mark.parametrize(("rows", "said"), [(LOG.tail(400), "too few rows"), (OLD.head(11_000), "days before")])
def test_too_few_rows_and_stale_rows_cannot_tell(rows, said, models):
    trained = train(rows, CONFIG, models)
    assert (verdict(trained), trained.promoted) == ("cannot tell", False) and said in trained.objection


def test_a_version_that_is_held_back_exits_3_and_keeps_its_verdict(first, models, tmp_path, capsys):
    NEW.with_columns(pl.col("click") * (pl.col("request") % 4 == 0)).write_parquet(log := tmp_path / "new.parquet")
    columns = "".join(f'{part} = "{name}"\n' for part, name in SHUFFLED_COLUMNS.items())
    (config := tmp_path / "c.toml").write_text(f'[columns]\n{columns}[features]\ncategorical = ["ad"]\n')
    with pytest.raises(SystemExit) as stopped:
        main(["train", str(log), "--config", str(config), "--models", str(models), "--warm-start", "--json"])
    out, err = capsys.readouterr()
    store, result = ModelStore(models), json.loads(out)
    assert (stopped.value.code, result["promoted"], store.current()) == (3, False, first.manifest.version)
    assert "click rate far from the usual" in err and result["training"]["gate"]["verdict"] == "cannot tell"
    assert "Cannot tell" in (models / result["version"] / "report.html").read_text()


def test_an_ad_that_leaps_to_the_top_is_held_back_where_bursts_cannot_be_found(tmp_path):
    config = CONFIG.changed("columns", ad=None)
    train(OLD, config, tmp_path)
    bot = (pl.col("ad") == 24) & (pl.col("request") > 4300)
    attacked = train(LOG.with_columns(click=pl.when(bot).then(1).otherwise("click")), config, tmp_path)
    assert "leap above all others" in attacked.objection


def test_a_promotion_during_training_is_not_overruled(first, models, monkeypatch):
    other, judge = train(LOG, CONFIG, models, promote=False), pipeline.judge
    assert not other.promoted and other.objection is None

    def meanwhile(*arguments):
        ModelStore(models).promote(other.manifest.version)
        return judge(*arguments)

    monkeypatch.setattr(pipeline, "judge", meanwhile)
    assert "was promoted while" in train(NEW, CONFIG, models, warm_start=True).objection
    assert ModelStore(models).current() == other.manifest.version


def test_the_version_is_judged_as_exported(tmp_path, monkeypatch):
    write = pipeline.write_version

    def blown_up(folder, version, model, *rest):
        for weights in model.servable.click.linear.parameters():
            weights.data.mul_(-3)
        return write(folder, version, model, *rest)

    monkeypatch.setattr(pipeline, "write_version", blown_up)
    trained = train(OLD, CONFIG, tmp_path)
    assert "as exported" in trained.objection and ModelStore(tmp_path).current() is None


def test_a_models_folder_that_cannot_be_written_is_refused_before_the_log_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="cannot write in the models folder"):
        train(tmp_path / "no such log.csv", CONFIG, tmp_path / "file/models")
