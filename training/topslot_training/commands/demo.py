"""`topslot demo`: simulate a market, train on its log, serve the model and call it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from topslot.errors import TopslotError
from topslot_training.commands.train import train
from topslot_training.report import content
from topslot_training.report.training import training
from topslot_training.simulation.feedback import Simulation, simulate
from topslot_training.simulation.settings import MarketSettings

_MARKET = MarketSettings(pages=25_000, keywords=200)
_CANDIDATES = 5


def demo() -> None:
    simulation = simulate(_MARKET)
    with tempfile.TemporaryDirectory(prefix="topslot-demo-") as scratch:
        folder = Path(scratch)
        simulation.write(folder)
        trained = train(folder / "log.parquet", folder / "config.toml", folder / "models")
        assert trained
        print(content.as_text(training(trained.manifest).blocks()))
        print("\nThe simulation's true curve:", ", ".join(f"{value:.2f}" for value in simulation.curve))
        with _serving(folder / "models") as url:
            _call(url, simulation, [(f.name, f.context) for f in trained.manifest.encoder.features])


def _call(url: str, simulation: Simulation, features: list[tuple[str, bool]]) -> None:
    ads = simulation.auctions.head(_CANDIDATES).to_dicts()
    body = {
        "slots": 3,
        "reserve": 0.05,
        "context": {name: ads[0][name] for name, shared in features if shared},
        "candidates": [
            {
                "id": ad["ad_id"],
                "bid": ad["bid"],
                "features": {name: ad[name] for name, shared in features if not shared},
            }
            for ad in ads
        ],
    }
    scores = _post(f"{url}/score", body)["scores"]
    rows = ([ad["ad_id"], ad["hist_ctr"], score["pctr"], ad["true_ctr"]] for ad, score in zip(ads, scores, strict=True))
    blocks = content.table("POST /score", ["id", "CTR in the log", "pctr", "true top-slot CTR"], rows)
    ranked = _post(f"{url}/rank", body)["ranked"]
    blocks += content.table("POST /rank", list(ranked[0]), (winner.values() for winner in ranked))
    print("\n" + content.as_text(blocks))


def _post(url: str, body: object) -> Any:
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


@contextmanager
def _serving(models: Path) -> Iterator[str]:
    """On a free loopback port, whatever TOPSLOT_* variables are set."""
    command = [sys.executable, "-m", "topslot", "serve", "--models", str(models), "--port", "0", "--workers", "1"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TOPSLOT_")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr
            line = next((line for line in server.stderr if '"listening"' in line), None)
            if line is None:
                raise TopslotError("the service did not start")
            yield f"http://127.0.0.1:{json.loads(line)['port']}"
        finally:
            server.terminate()
