"""Ten simulated days through the real service: rank, click, join, retrain, promote."""

import http.client
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import matplotlib.pyplot as plt
import numpy as np
import torch

from harness import HERE, WORK, show, topslot_server
from live_market import play
from topslot_training import evaluate, train
from topslot_training.config import load_config
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings

DAYS, PAGES = 10, 5000
START = MarketSettings(pages=PAGES, days=1, keywords=100, random_share=0)
SEEDS = (501, 502)
METHODS = ("adversarial", "naive", "position-feature")


def run(method, seed):
    """Each day's regret, and how many versions were not promoted."""
    shutil.rmtree(folder := WORK / f"loop-{method}-{seed}", ignore_errors=True)
    torch.set_num_threads(1)
    simulation = simulate(replace(START, seed=seed))
    simulation.write(folder)
    market, models, regrets, refused = simulation.market, folder / "models", [], 0
    config = load_config(folder / "config.toml").changed("columns", conversion=None)
    (folder / "events").mkdir()
    train(folder / "log.parquet", config, models, method=method)
    for day in range(DAYS):
        decisions, events = folder / f"decisions/{day}", folder / f"events/{day}.csv"
        with exploring(models, 0.02, decisions) as (url, _):
            played = play(market, market.draw(PAGES), ranker(url), f"day{day}-")
        market.remember(played.pairs, played.clicks)
        played.events.write_csv(events)
        regrets.append(1 - played.value / played.best_value)
        if day < DAYS - 1:
            logged = {"logs": folder / "decisions", "events": folder / "events"}
            refused += not train(**logged, config=config, models=models, method=method, warm_start=True).promoted
    return regrets, refused


def exploring(models, share, decisions):
    return topslot_server(models, "--explore", share, "--decision-log", decisions, "--workers", 1, core=None)


def ranker(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def rank(body):
        connection.request("POST", "/rank", body)
        return connection.getresponse().read()

    return rank


def off_policy(market, logging_models, target_models):
    """One more day is logged with a tenth of pages at random, and then replayed by the other loop's version."""
    shutil.rmtree(folder := WORK / "loop-off-policy", ignore_errors=True)
    auctions = market.draw(4 * PAGES)
    with exploring(logging_models, 0.1, folder) as (url, _):
        play(market, auctions, ranker(url), "r").events.write_csv(WORK / "loop-events.csv")
    with topslot_server(target_models, "--workers", 1, core=None) as (url, _):
        truth = play(market, auctions, ranker(url), "r").value
    policy = evaluate(folder, target_models, events=WORK / "loop-events.csv")["off_policy"]["value_per_page"]
    show(
        ["True value of a page", *policy],
        [[f"{truth:.3f}", *("{low:.3f} to {high:.3f}".format(**found) for found in policy.values())]],
    )


def main():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        pending = {method: [pool.submit(run, method, seed) for seed in SEEDS] for method in METHODS}
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    rows = []
    for method, runs in pending.items():
        regrets, refused = map(np.array, zip(*(run.result() for run in runs), strict=True))
        cells = (" / ".join(f"{value:.2%}" for value in values) for values in (regrets.mean(1), regrets[:, -1]))
        rows.append([f"`{method}`", *cells, refused.sum()])
        label = "topslot's default" if method == "adversarial" else method
        axes.plot(range(1, DAYS + 1), 100 * regrets.mean(0), "o-", label=label)
    show(["Method", "Mean regret", f"On day {DAYS}", "Versions not promoted"], rows)
    axes.set(xlabel="day", ylabel="auction value lost, %", title="Retraining daily on the service's own log", ylim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE.parent / "docs/daily-loop.png", dpi=110)
    logging, target = (WORK / f"loop-{method}-{SEEDS[0]}/models" for method in ("naive", "adversarial"))
    off_policy(simulate(replace(START, seed=SEEDS[0])).market, logging, target)


if __name__ == "__main__":
    main()
