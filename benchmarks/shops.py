"""Shops with text, vectors, histories and short-lived ads: topslot on raw columns, and peers on hand-made features."""

import tomllib
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import polars as pl

import hand_made
from cross_network import CrossNetwork
from harness import DATA, WORK, learned_by, run_parts, show
from inprocess import scored
from topslot_training.methods import discovery
from topslot_training.methods.click import adversarial
from topslot_training.model import click
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop.log import CONFIG, CURVES, simulate_shop
from truth import against_the_best, cell, excess_log_loss, judge

FRESH = {  # no setting of topslot was chosen on these
    "no random pages": ShopSettings(seed=401, pages=100_000, days=14, random_share=0, delay_hours=72),
    "small": ShopSettings(seed=402, pages=40_000, days=10, random_share=0.02),
}
RIVALS = {
    "LightGBM": hand_made.FOR_TREES,
    "CatBoost": hand_made.FOR_TREES,
    "Vowpal Wabbit": hand_made.FOR_WABBIT,
    "DCNv2": hand_made.FOR_NETS,
}


@dataclass(frozen=True)
class Shop:
    """The files whose paths begin with `prefix`."""

    prefix: str

    def read(self, name):
        return pl.read_parquet(f"{self.prefix}{name}.parquet")

    def config(self, orders=True, without=()):
        config = tomllib.loads(CONFIG.format(prefix=self.prefix))
        unused = ["value", *["conversion", "conversion_time"] * (not orders)]
        config["columns"] = {part: name for part, name in config["columns"].items() if part not in unused}
        config["features"] = {key: [n for n in names if n not in without] for key, names in config["features"].items()}
        return config

    def judged(self, pctr):
        auctions = self.read("auctions")
        new = auctions["new_ad"].to_numpy()
        return judge(auctions, pctr, CURVES) | {"new": excess_log_loss(auctions["true_ctr"].to_numpy()[new], pctr[new])}

    def by_topslot(self, config):
        return scored(f"{self.prefix}log.parquet", config, self.read("auctions"))[0].cast({"pctr": float})

    def hand_made(self):
        return hand_made.hand_made(*map(self.read, ("log", "auctions", "ads", "queries")))


def shared_shop(name):
    return Shop(f"{DATA}/data/shops/{name}-")


def shop_cell(found):
    return f"{cell(found)} / {1000 * found['new']:.2f}"


def conversions(shop, pcvr, log, later):
    """Beside LightGBM on all clicks, and on those at least a week old."""
    clicked, truth = log.filter(click=1).with_columns(click="conversion"), shop.read("auctions")["true_cvr"].to_numpy()
    old = clicked.filter(pl.col("time") < log["time"].max() - pl.duration(days=7))
    found = {"topslot": pcvr}
    for name, rows in {"LightGBM, all clicks": clicked, "LightGBM, week-old clicks": old}.items():
        found[name] = learned_by("LightGBM", rows, later, **hand_made.FOR_TREES)[0]
    return {n: {"loss": excess_log_loss(truth, p), "calibration": p.sum() / truth.sum()} for n, p in found.items()}


def compare(shops):
    clicks, orders = {}, {}
    for name, shop in shops.items():
        scores, (log, later) = shop.by_topslot(shop.config()), shop.hand_made()
        found = {"topslot": scores["pctr"].to_numpy()}
        found |= {model: learned_by(model, log, later, **features)[0] for model, features in RIVALS.items()}
        clicks[name] = {tool: shop.judged(pctr) for tool, pctr in found.items()}
        orders[name] = conversions(shop, scores["pcvr"].to_numpy(), log, later)
    print("Excess log loss x 1000 / regret / calibration / excess log loss x 1000 on new ads\n")
    show(["", *shops], [[tool, *(shop_cell(table[tool]) for table in clicks.values())] for tool in found])
    for measure in ("excess_log_loss", "regret", "new"):
        print(f"{measure}: {against_the_best(list(clicks.values()), measure):.3f}x the best other tool's")
    print("\npcvr: excess log loss x 1000 / calibration\n")
    rows = [
        [tool, *(f"{1000 * t[tool]['loss']:.2f} / {t[tool]['calibration']:.2f}" for t in orders.values())]
        for tool in orders[name]
    ]
    show(["", *shops], rows)
    print(f"pcvr: {against_the_best(list(orders.values()), 'loss'):.3f}x the best other tool's\n")


def shared():
    compare({name: shared_shop(name) for name in ("shop", "fashion")})


def fresh():
    for settings in FRESH.values():
        if not (folder := WORK / f"shop-{settings.seed}").exists():
            simulate_shop(settings).write(folder)
    compare({name: Shop(f"{WORK}/shop-{settings.seed}/") for name, settings in FRESH.items()})


def parts():
    """What each part adds on the first shared shop: the same run without it, or with another in its place."""
    always_layers = {"_LAYERS_GAIN": 0.0}
    changes = {
        "the default": ((), nullcontext()),
        "without text": (("query", "title"), nullcontext()),
        "without vectors": (("query_vector", "ad_vector"), nullcontext()),
        "without the history": (("brands_clicked",), nullcontext()),
        "without matches": ((), patch.object(discovery, "find_matches", lambda *_: [])),
        "without drift and ages": ((), patch.object(discovery, "with_time", lambda _, window, *__: window.structure)),
        "with the layers forced in": ((), patch.multiple(adversarial, **always_layers)),
        "with a cross network forced in": ((), patch.multiple(adversarial, **always_layers)),
    }
    shop, rows = shared_shop("shop"), []
    for name, (without, change) in changes.items():
        with change, patch.object(click, "Mlp", CrossNetwork) if "cross" in name else nullcontext():
            pctr = shop.by_topslot(shop.config(orders=False, without=without))["pctr"].to_numpy()
        rows.append([name, shop_cell(shop.judged(pctr))])
    show(["shop", "Excess log loss x 1000 / regret / calibration / on new ads"], rows)


if __name__ == "__main__":
    run_parts(__doc__, shared, fresh, parts)
