"""`topslot demo`: simulate a shop, train on its log, serve the model and call it."""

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

import polars as pl

from topslot.errors import TopslotError
from topslot_training.commands.predict import predict
from topslot_training.commands.train import train
from topslot_training.report import content
from topslot_training.report.training import training
from topslot_training.runtime.progress import say
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop import CURVES, SimulatedShop, simulate_shop

_SHOP = ShopSettings(pages=15_000, days=7, random_share=0.05)
_CONTEXT = ["user_id", "placement", "device", "query_id", "hour", "brands_clicked"]
_CANDIDATES = 6


def demo() -> None:
    say("simulating a shop")
    shop = simulate_shop(_SHOP)
    with tempfile.TemporaryDirectory(prefix="topslot-demo-") as scratch:
        folder = Path(scratch)
        shop.write(folder)
        trained = train(folder / "log.parquet", folder / "config.toml", folder / "models")
        assert trained
        print(content.as_text(training(trained.manifest).blocks()))
        curves = "; ".join(f"{name} {', '.join(map(str, curve))}" for name, curve in CURVES.items())
        print(f"\nThe simulation's true curves: {curves}")
        _compare_with_truth(predict(shop.auctions, folder / "models"))
        with _serving(folder / "models") as url:
            _call(url, shop)


def _compare_with_truth(auctions: pl.DataFrame) -> None:
    truth = auctions["true_ctr"].to_numpy()
    rows = (
        [name, abs(auctions[column].to_numpy() - truth).mean(), auctions[column].to_numpy().sum() / truth.sum()]
        for name, column in (("the old ranker", "old_pctr"), ("topslot", "pctr"))
    )
    title = f"Against the true top-slot CTR of {len(auctions):,} candidates from after the log's end"
    print("\n" + content.as_text(content.table(title, ["", "mean absolute error", "predicted over true"], rows)))


def _call(url: str, shop: SimulatedShop) -> None:
    """The next auction for the commonest query. The version holds the text and the vectors, so ids will do."""
    auction = shop.auctions.filter(query_id="q0").head(_CANDIDATES).join(shop.ads, on="ad_id", maintain_order="left")
    ads = auction.join(shop.queries, on="query_id", maintain_order="left").to_dicts()
    body = {
        "slots": 3,
        "reserve": 0.05,
        "context": {name: ads[0][name] for name in _CONTEXT},
        "candidates": [{"id": ad["ad_id"], "bid": ad["bid"], "features": {"ad_id": ad["ad_id"]}} for ad in ads],
    }
    scores = _post(f"{url}/score", body)["scores"]
    rows = (
        [ad["ad_id"], ad["title"], ad["old_pctr"], score["pctr"], ad["true_ctr"]]
        for ad, score in zip(ads, scores, strict=True)
    )
    heads = ["id", "title", "old ranker", "pctr", "true top-slot CTR"]
    blocks = content.table(f'POST /score, for the query "{ads[0]["query"]}"', heads, rows)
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
