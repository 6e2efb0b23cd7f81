"""Logs, configs, models and servers for tests."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import torch

from topslot.decisions.reader import DecisionReader, lines_of
from topslot_training.config import parse_config
from topslot_training.data import loading
from topslot_training.data.joins.opening import OpenedLog
from topslot_training.data.reading.files import find_files
from topslot_training.methods.click.finishing import finish, fit_clicks
from topslot_training.methods.prepared import prepare
from topslot_training.methods.training import new_trainer
from topslot_training.model.outcome import Servable
from topslot_training.release.export import torch_outputs
from topslot_training.release.intake import take_in
from topslot_training.simulation.feedback import CONFIG

TOPSLOT = [sys.executable, "-m", "topslot"]
CURVE = np.array([1, 0.6, 0.4, 0.28])
FIXTURES = Path(__file__).parent / "fixtures"


def config_of(columns=None, **features):
    sections = {
        name: features.pop(name)
        for name in ("training", "reading", "conversion", "network", "tables")
        if name in features
    }
    return parse_config({"columns": {"click": "click", **(columns or {})}, "features": features, **sections}, "test")


def market_config(**training):
    return parse_config(tomllib.loads(CONFIG) | {"training": training}, "test")


def shuffled_log(pages=5000, ads=20, seed=0, curve=CURVE):
    """Random ads in random order. Ad i is clicked with probability `rate(i)` in the top slot."""
    random, slots = np.random.default_rng(seed), len(curve)
    ad, position = random.integers(ads, size=pages * slots), np.tile(np.arange(1, slots + 1), pages)
    page = np.arange(pages).repeat(slots)
    click = random.random(len(ad)) < rate(ad) * curve[position - 1]
    return pl.DataFrame(
        {"request": page, "time": 1_700_000_000 + 60 * page, "ad": ad, "position": position, "click": click * 1}
    )


def rate(ad):
    return 0.05 + 0.3 * (ad % 5) / 4


def warehouse(pages=1500):
    """`shuffled_log` as impressions, clicks, orders and ads. A third of the clicks bring an order."""
    random, words = np.random.default_rng(1), ["red", "blue", "small", "oak", "shoes", "desk", "lamp", "chair"]
    queries = np.array([" ".join(random.choice(words, 2, replace=False)) for _ in range(pages)])
    rows = shuffled_log(pages).with_columns(query=queries.repeat(4)).with_row_index("impression_id", 10**6)
    impressions = rows.select(
        "impression_id",
        "query",
        "position",
        request_id="request",
        time=pl.from_epoch("time"),
        device=pl.when(pl.col("request") % 3 == 0).then(pl.lit("desktop")).otherwise(pl.lit("mobile")),
        ad_id=pl.format("ad{}", "ad"),
    )
    clicks = impressions.filter(rows["click"] == 1).select(
        "impression_id", click_time=pl.col("time").dt.offset_by("9s")
    )
    ordered = clicks.filter(random.random(len(clicks)) < 1 / 3)
    orders = ordered.select(
        "impression_id",
        order_time=pl.col("click_time").dt.offset_by("10m"),
        order_value=random.lognormal(3, 0.5, len(ordered)).round(2),
    )
    ads = pl.DataFrame({"ad_id": [f"ad{i}" for i in range(20)], "brand": [f"b{i % 5}" for i in range(20)]})
    titles = [" ".join(random.choice(words, 4)) for _ in range(20)]
    return impressions, clicks, orders, ads.with_columns(title=pl.Series(titles), price=random.uniform(5, 90, 20))


SHUFFLED_COLUMNS = {name: name for name in ("request", "time", "ad", "position")}


def read_log(source, config, **options):
    """`source` is a path or a frame."""
    return loading.read_log(find_files(source, config.reading), config, **options)


def prepared(source, config, seed=0):
    """What `train` has before a method runs: the prepared data, a trainer, and the checked rows."""
    intake = take_in(OpenedLog(find_files(source, config.reading), config))
    data = prepare(intake.log, intake.history)
    return data, new_trainer(data, seed, torch.device("cpu")), intake


def fitted(source, config, method="adversarial", seed=0):
    """The prepared data, and a function from a frame of features to pctr. It skips the export, which is slow."""
    data, trainer, _ = prepared(source, config, seed)
    model = Servable(finish(data, trainer, fit_clicks(data, trainer, method)[0]).network)
    return data, lambda rows: outputs_of(data, model, rows)["pctr"]


def outputs_of(data, model, rows):
    inputs = data.encoding.encoder.encode({f.name: list(rows[f.name]) for f in data.schema.features})
    return torch_outputs(model, inputs | {"position_ctr": model.click.bypass.table[0, :1]})


def clone_version(models, source, name):
    """A second valid version, without training one."""
    return Path(shutil.copytree(models / source, models / name, copy_function=shutil.copyfile))


def edit_manifest(folder, **fields):
    path = folder / "manifest.json"
    path.chmod(0o644)
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def decisions_in(*files):
    found = []
    for file in files:
        with file.open("rb") as stream:
            found += DecisionReader(lines_of(stream, file.name), file.name)
    return found


def eventually(check, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.port = eventually(lambda: self.events("listening"), 60)[0]["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self.get, self.post = self.client.get, self.client.post

    def output(self):
        return Path(self._log.name).read_text()

    def events(self, name):
        lines = (json.loads(line) for line in self.output().splitlines(keepends=True) if line.endswith("}\n"))
        return [line for line in lines if line["event"] == name]

    def metric(self, series):
        lines = self.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(series))

    def example(self, endpoint="rank"):
        operation = self.get("/openapi.json").json()["paths"][f"/{endpoint}"]["post"]
        return operation["requestBody"]["content"]["application/json"]["example"]


@contextmanager
def serving(models, **settings):
    """The service as a real process, on a free loopback port."""
    settings = {"models": models, "port": 0, "workers": 1, "drain_seconds": 0} | settings
    variables = os.environ | {f"TOPSLOT_{name.upper()}": str(value) for name, value in settings.items()}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([*TOPSLOT, "serve"], stderr=log, env=variables) as process,
    ):
        try:
            server = Server(process, log)
            with server.client:
                yield server
        finally:
            process.terminate()
