"""Excess log loss, regret and calibration on simulated markets, beside LightGBM and torch-rechub."""

import argparse
import json
import shutil

import numpy as np
import polars as pl

from harness import DATA, WORK, rival, show, train
from topslot.scorer import Scorer
from topslot_training.config import load_config
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from truth import excess_log_loss, judge

FRESH = {  # no setting of topslot was chosen on these
    "cascade users": {"users": "dbn", "random_share": 0},
    "no position bias": {"users": "baseline"},
    "continuous ranker": {"update_minutes": 5, "random_share": 0},
    "hourly, private signal": {"update_minutes": 60, "private": 0.6, "random_share": 0.05},
    "ten slots": {"slots": 10, "pages": 20_000, "keywords": 300, "decay": 0.8},
    "no ad moves": {"frozen": True, "keywords": 1500},
}
RIVALS = [("LightGBM", False), ("LightGBM", True), ("DeepFM", False), ("DCNv2", True)]


def shared_markets():
    config = WORK / "market.toml"
    text = (DATA / "configs/market.toml").read_text()
    config.write_text(text.replace("[columns]", '[columns]\nconversion = "conversion"'))
    for name in ("loop", "content", "private"):
        yield (
            name,
            DATA / f"data/markets/{name}-log.parquet",
            DATA / f"data/markets/{name}-auctions.parquet",
            config,
            [1, 0.6, 0.4, 0.28],
        )


def fresh_markets():
    for seed, (name, settings) in enumerate(FRESH.items(), 101):
        if not (folder := WORK / f"market-{seed}").exists():
            simulate(MarketSettings(seed=seed, **settings)).write(folder)
        curve = json.loads((folder / "truth.json").read_text())["examination"]
        yield name, folder / "log.parquet", folder / "auctions.parquet", folder / "config.toml", curve


def cell(found):
    return f"{1000 * found['excess_log_loss']:.2f} / {found['regret']:.2%} / {found['calibration']:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["shared", "fresh"])
    parser.add_argument("--no-rivals", action="store_true")
    args, quality, details = parser.parse_args(), [], []
    for name, log, truth, config, curve in shared_markets() if args.which == "shared" else fresh_markets():
        auctions, features, found = pl.read_parquet(truth), load_config(config).features, {}
        for method in ["adversarial", *["naive"] * (args.which == "fresh")]:
            models, seconds, _, result = train(log, config, "--method", method)
            scores = Scorer.load(models).score(auctions.to_dict(as_series=False))
            found[method] = judge(auctions, scores["pctr"].astype(float), curve)
            shutil.rmtree(models)
            if method == "adversarial":
                cvr, measured = (
                    auctions["true_cvr"].to_numpy(),
                    [p["examination"] for p in result["curve"]["positions"]],
                )
                conversions = (
                    f"{1000 * excess_log_loss(cvr, scores['pcvr']):.2f} / {scores['pcvr'].sum() / cvr.sum():.2f}"
                )
                error = f"{np.abs(np.divide(measured, curve) - 1)[1:].mean():.1%}"
                details.append(
                    [
                        name,
                        result["curve"]["source"],
                        error,
                        result["training"]["adversarial_weight"],
                        conversions,
                        f"{seconds:.0f}",
                    ]
                )
        for model, position in () if args.no_rivals else RIVALS:
            _, pctr = rival(
                model=model,
                position=position,
                log=log,
                rows=truth,
                categorical=features.categorical,
                numeric=features.numeric,
            )
            found[model + " + position" * position] = judge(auctions, np.array(pctr), curve)
        quality.append([name, *map(cell, found.values())])
    print("Excess log loss x 1000 / regret / calibration\n")
    show(["Market", "topslot", *list(found)[1:]], quality)
    show(
        ["Market", "Curve from", "Curve error", "Weight", "pcvr: excess log loss x 1000 / calibration", "Seconds"],
        details,
    )


if __name__ == "__main__":
    main()
