"""The manual's commands and examples, run as they stand."""

import json
import re
import runpy
import shlex
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest

from making import rate, serving, warehouse
from topslot.cli import build_app, main
from topslot.settings import Settings
from topslot_training.config import Config, Table, parse_config
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.table import CONVERSION_METHODS

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page, language="sh"):
    lines = (line for block in blocks(page, language) for line in block.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("topslot ")]


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


def test_your_own_log(market, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market[0].log.head(4000).write_csv("clicks.csv")
    for command in commands("docs/your-own-log.md"):
        if command[0] != "serve":
            main(command)
    (request,) = re.findall(r"-d '(.*?)'", "".join(blocks("README.md", "sh")), re.DOTALL)
    (answer,) = blocks("README.md", "json")
    with serving("models") as server:
        assert shape(server.post("/rank", content=request).json()) == shape(json.loads(answer))
    assert "<svg" in Path("diagnosis.html").read_text() and "<svg" in Path("comparison.html").read_text()
    assert all(build_app().parse_args(command) for command in commands("docs/your-own-log.md", "text"))
    Path("notebook.py").write_text(blocks("docs/your-own-log.md", "python")[0])
    notebook = runpy.run_path("notebook.py")
    assert notebook["scored"]["pctr"].to_list() == pytest.approx(notebook["scores"]["pctr"], abs=1e-6)


def test_three_commands_from_warehouse_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    impressions, clicks, orders, ads = warehouse()
    impressions.write_parquet("impressions.parquet")
    for name, frame in {"clicks": clicks, "orders": orders, "ads": ads}.items():
        frame.write_csv(f"{name}.csv")
    for command in commands("docs/events.md")[:-1]:
        main(command)
    assert blocks("docs/events.md", "toml")[0] in Path("shop.toml").read_text()
    with serving("models") as server:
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
    assert parse_config(tomllib.loads(blocks("docs/config.md", "toml")[0]), "the example").features.lists
    sections = [Table if name == "tables" else field.annotation for name, field in Config.model_fields.items()]
    keys = [key for section in sections for key in section.model_fields]
    options = ["--" + setting.name.replace("_", "-") for setting in fields(Settings)]
    for page, names in (("config", keys), ("operations", options), ("methods", [*METHODS, *CONVERSION_METHODS])):
        assert [name for name in names if f"`{name}`" not in (ROOT / f"docs/{page}.md").read_text()] == []
    main(["train", "--help"])
    shown = re.sub(r"[\s│]", "", capsys.readouterr().out)
    assert ",".join(METHODS) in shown and ",".join(CONVERSION_METHODS) in shown
