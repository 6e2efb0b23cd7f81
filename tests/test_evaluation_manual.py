"""docs/evaluation.md from top to bottom, against the real service."""

import json
import re
import runpy
import shlex
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

from live_market import play
from making import eventually, serving
from topslot.cli import main
from topslot.versions.store import ModelStore

PAGE = (Path(__file__).parents[1] / "docs/evaluation.md").read_text()
REQUESTS = 600


def send_traffic(server, market, new):
    """Each user makes two requests. The events go to events.csv."""
    users = iter(np.arange(REQUESTS) // 2)
    eventually(lambda: new in server.get("/model").text)

    def rank(body):
        request = json.loads(body)
        request["context"]["user_id"] = f"u{next(users)}"
        return server.post("/rank", json=request).raise_for_status().content

    play(market, market.draw(REQUESTS), rank, "r").events.write_csv("events.csv")


def test_from_a_baseline_through_a_split_to_a_promotion(market, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for week, rows in enumerate(market[0].log.head(24_000).with_columns(old_pctr=0.1).iter_slices(8000), 1):
        rows.write_parquet(f"week{week}.parquet")
    Path("config.toml").write_text((market[1] / "config.toml").read_text() + "[training]\nepochs = 1\n")
    said, new = {}, ""
    with ExitStack() as running:
        for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
            _, verb, *options = shlex.split(line.replace("$NEW", new))
            if verb == "serve":
                server = running.enter_context(serving("models", decision_log="decisions"))
                continue
            if verb == "experiment":
                send_traffic(server, market[0].market, new)
                running.close()
            main([verb, *options])
            said.setdefault(verb, []).append(capsys.readouterr().out)
            if "--no-promote" in options:
                new = re.search(r"Version (\S+),", said[verb][-1])[1]
    assert "This version predicts clicks better than `old_pctr`." in said["evaluate"][0]
    assert "with levels" in said["compare"][0] and "than version" in said["evaluate"][1]
    assert "Had this version ranked these 600 pages" in said["evaluate"][2]
    units = [int(count) for count in re.findall(r"^  \S+(?: \(control\))? +(\d+) +\d+ ", said["experiment"][0], re.M)]
    assert sum(units) == REQUESTS // 2 and 10 < units[1] < 55
    assert ModelStore("models").current() == new and ModelStore("models").split() is None

    explained = pl.read_csv("explained.csv")
    total = explained.select(pl.sum_horizontal("base_logit", "^contribution_.*$")).to_series().to_numpy()
    assert total == pytest.approx(logit(explained["pctr"].to_numpy()), abs=1e-4)
    main(["models", "rollback", "--models", "models"])
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    capsys.readouterr()
    runpy.run_path("example.py")
    assert float(capsys.readouterr().out.strip("[]\n")) == pytest.approx(
        explained["contribution_text_match"][0], abs=1e-4
    )
