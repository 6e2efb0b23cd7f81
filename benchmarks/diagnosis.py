"""Does diagnose find the right users, do the curve's intervals cover the truth, and how fast do click models fit?"""

import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import torch

from harness import HERE, WORK, peer_bin, run_parts, show, timed
from topslot_training import diagnose
from topslot_training.config import parse_config
from topslot_training.data.loading import read_log
from topslot_training.data.reading.files import find_files
from topslot_training.methods.prepared import measure_curve
from topslot_training.simulation.feedback import CONFIG, simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.simulation.users import make_users
from topslot_training.stats.click_models import CLICK_MODELS
from topslot_training.stats.click_models.fitting import PageSet, fit
from topslot_training.stats.click_models.pages import Pages, Relevance

MARKET = parse_config(tomllib.loads(CONFIG), "")
DOCUMENTS = 50_000


def families():
    rows = []
    for seed, users in enumerate(CLICK_MODELS, 301):
        with tempfile.TemporaryDirectory() as folder:
            simulate(MarketSettings(users=users, seed=seed, keywords=200)).write(Path(folder))
            models = diagnose(f"{folder}/log.parquet", MARKET)["click_models"]
        adequate = [name for name in CLICK_MODELS if any(m["name"] == name and not m["clearly_worse"] for m in models)]
        rows.append([f"`{users}`", f"`{models[0]['name']}`", f"`{adequate[0]}`"])
    show(["Users", "Lowest perplexity", "Simplest that is not clearly worse"], rows)


def coverage():
    rankers = {
        "daily": {"random_share": 0},
        "hourly": {"update_minutes": 60},
        "private signal": {"private": 0.8, "random_share": 0.1},
    }
    rows = []
    for name, settings in rankers.items():
        hits = []
        for seed in range(400, 440):
            simulation = simulate(MarketSettings(seed=seed, keywords=300, **settings))
            curve = measure_curve(read_log(find_files(simulation.log, MARKET.reading), MARKET)).curve
            hits += [
                (p.low <= x <= p.high, abs(p.examination / x - 1))
                for p, x in zip(curve.positions[1:], simulation.curve[1:], strict=True)
            ]
        rows.append([name, *(f"{value:.1%}" for value in np.mean(hits, 0))])
    show(["Ranker", "Intervals that cover", "Mean relative error"], rows)


def speed():
    random, chunks = torch.Generator().manual_seed(0), []
    attraction, satisfaction = torch.rand(2, DOCUMENTS, generator=random) * torch.tensor([[0.4], [1.0]])
    for _ in range(10):
        pairs = torch.randint(DOCUMENTS, (10, 100_000), generator=random)
        clicks = make_users("dbn", 10, 1).sample(Relevance(attraction[pairs], satisfaction[pairs]), random)
        chunks.append(Pages(pairs, torch.ones_like(clicks), clicks))

    def seconds(name, repeats):
        pages = PageSet(lambda: iter(chunks * repeats), 1_000_000 * repeats, 10, [torch.arange(DOCUMENTS) // 10], 0.1)
        started = time.perf_counter()
        fit(CLICK_MODELS[name](10), pages)
        return f"{time.perf_counter() - started:.1f}"

    np.savez(
        WORK / "pages.npz",
        pairs=torch.cat([c.pairs for c in chunks], 1).T,
        clicks=torch.cat([c.clicks for c in chunks], 1).T,
    )
    rows = []
    for name in CLICK_MODELS:
        slowest = name in ("dbn", "ubm")
        theirs = (
            timed([peer_bin("clax") / "python", HERE / "peers/clax_fit.py", WORK / "pages.npz", name])[2].split()[-1]
            if slowest
            else ""
        )
        rows.append([f"`{name}`", seconds(name, 1), seconds(name, 10) if name == "dbn" else "", theirs])
    show(["Seconds to fit", "1 million pages", "10 million", "CLAX, 1 million"], rows)


if __name__ == "__main__":
    run_parts(__doc__, families, coverage, speed)
