"""How the command line reads options and variables, and the statuses that it exits with."""

from pathlib import Path

import pytest

from topslot.cli import build_app, main


def parsed(line):
    return build_app().parse_args(line.split())[1].arguments


def test_an_option_takes_several_values():
    found = parsed("compare a.csv [ab].csv --config c.toml --events e1 e2 --methods pal naive --json")
    assert (found["logs"], found["events"], found["methods"]) == (["a.csv", "[ab].csv"], ["e1", "e2"], ["pal", "naive"])
    assert parsed("evaluate --models m --version v1 log.csv")["version"] == "v1"


def test_options_win_over_variables_and_empty_variables_are_unset(monkeypatch):
    for name, value in {"MODELS": "m", "PORT": "81", "MAX_WAIT_MS": "7.5", "DECISION_LOG": "", "OTHER": "x"}.items():
        monkeypatch.setenv(f"TOPSLOT_{name}", value)
    settings = parsed("serve --port 82")["settings"]
    assert (settings.models, settings.port, settings.max_wait_ms, settings.decision_log) == (Path("m"), 82, 7.5, None)


@pytest.mark.parametrize(
    "line",
    [
        "models nonsense",
        "nonsense",
        "train a.csv",
        "inspect a.csv --nonsense",
        "serve",
        "serve --models m --explore nan",
    ],
)
def test_a_wrong_option_exits_with_status_2(line):
    with pytest.raises(SystemExit) as ending:
        main(line.split())
    assert ending.value.code == 2


def test_a_misspelt_variable_stops_the_service(monkeypatch):
    for name in ("SERVICE_HOST", "SERVICE_PORT", "PORT_80_TCP", "APIKEY"):
        monkeypatch.setenv(f"TOPSLOT_{name}", "x")
    with pytest.raises(SystemExit, match="TOPSLOT_APIKEY: did you mean TOPSLOT_API_KEY"):
        main(["serve", "--models", "absent"])


def test_a_mistake_exits_with_its_message(tmp_path):
    with pytest.raises(SystemExit, match="topslot: there is no folder"):
        main(["models", "list", "--models", str(tmp_path / "absent")])
