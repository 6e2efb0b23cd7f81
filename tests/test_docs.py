"""The manual's commands and examples, run as they stand."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from making import rate, read_log, serving, warehouse
from topslot.cli import build_app, main
from topslot.settings import Settings
from topslot_training.config import Config, Table, load_config
from topslot_training.data.parsed import feature_column
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.table import CONVERSION_METHODS

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `topslot` line of a page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line.removesuffix("&"), comments=True)[1:] for line in lines if line.startswith("topslot ")]


@contextmanager
def following(page):
    """Runs a page's commands, and then has its service running, on a free port."""
    *first, (verb, option, models) = commands(page)[:3]
    assert (verb, option) == ("serve", "--models")
    for command in first + commands(page)[3:]:
        main(command)
    with serving(models) as server:
        yield server


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


def test_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (call,) = re.findall(r"^curl .*?'$", "".join(blocks("README.md", "sh")), re.DOTALL | re.MULTILINE)
    with following("README.md") as server:
        curl = shlex.split(call.replace("localhost:8000", f"127.0.0.1:{server.port}"))
        answer = json.loads(subprocess.run([*curl, "--noproxy", "*"], capture_output=True, check=True).stdout)
    shown = json.loads(blocks("README.md", "json")[0])
    assert shape(answer) == shape(shown) and answer["dropped"] == shown["dropped"]
    assert answer["ranked"][0]["pctr"] == pytest.approx(shown["ranked"][0]["pctr"], rel=0.35)
    assert pl.read_parquet("shop/ads.parquet").filter(ad_id="ad467")["title"][0].startswith("Duvix Leather Black Boots")
    described = re.findall(r"`([\w*.-]+)`", (ROOT / "docs/architecture.md").read_text())
    assert [file for file in Path("models").glob("2*/*") if not any(map(file.match, described))] == []
    assert blocks("docs/config.md", "toml")[0] == Path("shop/config.toml").read_text()


def test_your_own_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    impressions, clicks, _, ads = warehouse(600)
    log = impressions.join(ads, "ad_id").with_columns(
        click=pl.col("impression_id").is_in(clicks["impression_id"].implode())
    )
    (start,) = blocks("docs/your-own-log.md", "csv")
    rows = log.select(start.partition("\n")[0].split(",")).cast({"click": int})
    rows = rows.with_columns(time=pl.col("time").dt.offset_by("838d").dt.strftime("%FT%TZ"))
    Path("clicks.csv").write_text(start + rows.write_csv(include_header=False))
    with following("docs/your-own-log.md") as server:
        assert server.post("/rank", json=server.example()).json()["ranked"]
    assert "<svg" in Path("diagnosis.html").read_text() and "<svg" in Path("comparison.html").read_text()
    Path("notebook.py").write_text(blocks("docs/your-own-log.md", "python")[0])
    notebook = runpy.run_path("notebook.py")
    assert notebook["scored"]["pctr"].to_list() == pytest.approx(notebook["scores"]["pctr"], abs=1e-6)


def test_a_table_that_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prices.csv").write_text(blocks("docs/config.md", "csv")[0])
    features = {"columns": {"time": "time"}, "features": {"categorical": ["ad_id"], "numeric": ["price"]}}
    config = load_config(features | tomllib.loads(blocks("docs/config.md", "toml")[1]))
    log = pl.DataFrame({"time": ["2026-03-03", "2026-03-06", "2026-02-28"], "ad_id": "ad7", "click": 0})
    (rows,) = read_log(log, config).batches()
    assert rows[feature_column("price")].to_list() == [59.9, 39.9, None]


def test_the_configs_of_public_logs(tmp_path):
    hours, headless = (tomllib.loads(block) for block in blocks("docs/files.md", "toml"))
    (tmp_path / "avazu.csv").write_text("click,hour\n1,14102100\n")
    assert (
        read_log(tmp_path / "avazu.csv", load_config(hours)).span[0] == datetime(2014, 10, 21, tzinfo=UTC).timestamp()
    )
    (tmp_path / "log.tsv").write_text("1\tad7\t7,12\n0\tad9\t3\n")
    (rows,) = read_log(tmp_path / "log.tsv", load_config(headless | {"features": {"lists": ["user_tags"]}})).batches()
    assert rows[feature_column("user_tags")].list.len().to_list() == [2, 1]


def test_three_commands_from_warehouse_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    impressions, clicks, orders, ads = warehouse()
    impressions.write_parquet("impressions.parquet")
    for name, frame in {"clicks": clicks, "orders": orders, "ads": ads}.items():
        frame.write_csv(f"{name}.csv")
    with following("docs/events.md") as server:
        assert blocks("docs/events.md", "toml")[0] in Path("shop.toml").read_text()
        answer = server.post("/score", content=blocks("docs/events.md", "json")[0]).json()
    assert answer["scores"][0].keys() == {"id", "pctr", "pcvr", "expected_value"} and "unknown" not in answer
    assert answer["scores"][0]["pctr"] == pytest.approx(rate(7), rel=0.3)


def test_commands_and_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for command in commands("docs/commands.md"):
        main(command)
    assert Path("scored.csv").read_text().partition("\n")[0].endswith("pctr,pcvr")
    Path("example.py").write_text(blocks("docs/commands.md", "python")[0])
    capsys.readouterr()
    runpy.run_path("example.py")
    assert float(capsys.readouterr().out.split()[0]) > 0.6


def test_every_key_setting_and_method_is_documented(capsys):
    sections = [Table if name == "tables" else field.annotation for name, field in Config.model_fields.items()]
    keys = [key for section in sections for key in section.model_fields]
    options = ["--" + setting.name.replace("_", "-") for setting in fields(Settings)]
    for page, names in (("config", keys), ("operations", options), ("methods", [*METHODS, *CONVERSION_METHODS])):
        assert [name for name in names if f"`{name}`" not in (ROOT / f"docs/{page}.md").read_text()] == []
    main(["train", "--help"])
    shown = re.sub(r"[\s│]", "", capsys.readouterr().out)
    assert ",".join(METHODS) in shown and ",".join(CONVERSION_METHODS) in shown


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_commands_exist(page):
    text = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
    for command in commands(page):
        assert build_app().parse_args(command)
    assert page == "README.md" or f"]({page})" in (ROOT / "README.md").read_text()


WITH_ADDITIONS = """
import polars as pl
from making import SHUFFLED_COLUMNS, shuffled_log
from topslot.scorer import Scorer
from topslot_training import train
log = shuffled_log(2000).with_columns(shelf=pl.format("aisle{}/shelf{}", pl.col("ad") % 5, "ad"))
config = {"columns": SHUFFLED_COLUMNS, "features": {"paths": ["shelf"]}, "training": {"epochs": 4}}
scorer = Scorer(train(log, config, "m", method="slot-shift").folder)
print(*scorer.score({"shelf": ["aisle0/new", "aisle4/new"]})["pctr"])
"""


def test_a_kind_a_backbone_and_a_method_are_added_as_the_manual_says(tmp_path):
    for package in ("service", "training"):
        shutil.copytree(ROOT / package, tmp_path / package)
    for block in blocks("docs/architecture.md", "python"):
        (tmp_path / block.partition("\n")[0][2:]).write_text(block)
    for block in blocks("docs/architecture.md", "diff"):
        name, _, changes = block.partition("\n")
        file = tmp_path / name[2:]
        for change in changes.split("@@\n"):
            before, after = ("\n".join(line[1:] for line in change.splitlines() if line[0] != other) for other in "+-")
            assert file.read_text().count(before) == 1
            file.write_text(file.read_text().replace(before, after))
    paths = {"PYTHONPATH": os.pathsep.join(["service", "training", str(ROOT / "tests")])}
    printed = subprocess.check_output([sys.executable, "-c", WITH_ADDITIONS], cwd=tmp_path, env=os.environ | paths)
    low, high = map(float, printed.split())
    assert low < 0.7 * high


def test_every_benchmark_that_the_manual_names_can_start(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHMARK_WORK", str(tmp_path))
    named = re.findall(r"`python benchmarks/(\w+)\.py([\w ]*)`", (ROOT / "docs/benchmarks.md").read_text())
    checks = "".join(
        f"\nimport {script}" + "".join(f"; {script}.{p}" for p in parts.split()) for script, parts in named
    )
    assert len(named) > 10
    subprocess.run([sys.executable, "-c", checks], cwd=ROOT / "benchmarks", check=True)
