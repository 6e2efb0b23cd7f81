"""Excess log loss, regret and calibration on simulated search-ads markets, beside other tools."""

import json

import numpy as np
import polars as pl

from harness import DATA, WORK, learned_by, run_parts, show
from inprocess import scored
from topslot_training.config import load_config
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from truth import against_the_best, cell, excess_log_loss, judge

FRESH = {
    "cascade users": {"users": "dbn", "random_share": 0},
    "no position bias": {"users": "baseline"},
    "continuous ranker": {"update_minutes": 5, "random_share": 0},
    "hourly, private signal": {"update_minutes": 60, "private": 0.6, "random_share": 0.05},
    "ten slots": {"slots": 10, "pages": 20_000, "keywords": 300, "decay": 0.8},
    "no ad moves": {"frozen": True, "keywords": 1500},
}
FIRST_FRESH_SEED = 311  # no setting of topslot was chosen on these draws, though some were on other draws of the kinds
RIVALS = [("LightGBM", False), ("LightGBM", True), ("CatBoost", True), ("DeepFM", False), ("DCNv2", True)]


def by_rival(model, with_position, log, auctions, features):
    """With position as a feature, it predicts at position 1."""
    numeric, categorical = features.numeric, features.categorical + ["position"] * with_position
    rows = auctions.with_columns(position=pl.lit(1, pl.read_parquet_schema(log)["position"]))
    return learned_by(model, log, rows, categorical=categorical, numeric=numeric)


def compare(markets):
    tables, details = {}, []
    for name, (log, auctions, config, curve) in markets.items():
        auctions = pl.read_parquet(auctions)
        scores, manifest = scored(log, config, auctions)
        tables[name] = found = {"topslot": judge(auctions, scores["pctr"].to_numpy().astype(float), curve)}
        for model, position in RIVALS:
            pctr, _ = by_rival(model, position, log, auctions, config.features)
            found[model + " + position" * position] = judge(auctions, pctr, curve)
        pcvr, cvr = scores["pcvr"].to_numpy(), auctions["true_cvr"].to_numpy()
        error = np.abs(np.divide([point.examination for point in manifest.curve.positions], curve) - 1)[1:].mean()
        conversions = f"{1000 * excess_log_loss(cvr, pcvr):.2f} / {pcvr.sum() / cvr.sum():.2f}"
        details.append(
            [name, manifest.curve.source, f"{error:.1%}", manifest.training["adversarial_weight"], conversions]
        )
    show(["Market", *found], [[name, *map(cell, found.values())] for name, found in tables.items()])
    show(["Market", "Curve from", "Curve error", "Weight", "pcvr: excess log loss x 1000 / calibration"], details)
    for measure in ("excess_log_loss", "regret"):
        print(f"{measure}: {against_the_best(list(tables.values()), measure):.2f}x the best other tool's\n")


def shared_market(name):
    config = load_config(DATA / "configs/market.toml").changed("columns", conversion="conversion")
    files = (DATA / f"data/markets/{name}-{kind}.parquet" for kind in ("log", "auctions"))
    return *files, config, [1, 0.6, 0.4, 0.28]


def shared():
    compare({name: shared_market(name) for name in ("loop", "content", "private")})


def fresh():
    markets = {}
    for seed, (name, settings) in enumerate(FRESH.items(), FIRST_FRESH_SEED):
        if not (folder := WORK / f"market-{seed}").exists():
            simulate(MarketSettings(seed=seed, **settings)).write(folder)
        curve = json.loads((folder / "truth.json").read_text())["examination"]
        markets[name] = folder / "log.parquet", folder / "auctions.parquet", load_config(folder / "config.toml"), curve
    compare(markets)


if __name__ == "__main__":
    run_parts(__doc__, shared, fresh)
