"""Ten simulated days through the real service: rank, click, join, retrain, promote."""

import http.client
import shutil

import matplotlib.pyplot as plt

from harness import HERE, WORK, show, topslot_server
from topslot_training import evaluate, train
from topslot_training.config import load_config
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.serving import play
from topslot_training.simulation.settings import MarketSettings

DAYS, PAGES = 10, 5000
START = MarketSettings(pages=PAGES, days=1, keywords=100, random_share=0, seed=501)


def run(method):
    """Each day's regret, how many versions were not promoted, the market and the folder."""
    shutil.rmtree(folder := WORK / f"loop-{method}", ignore_errors=True)
    simulation = simulate(START)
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
            refused += not train(folder / "decisions", config, models, method=method, events=folder / "events").promoted
    return regrets, refused, market, folder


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
    runs = {method: run(method) for method in ("adversarial", "naive", "position-feature")}
    rows = [
        [f"`{method}`", f"{regrets[0]:.2%}", f"{regrets[-1]:.2%}", refused]
        for method, (regrets, refused, *_) in runs.items()
    ]
    show(["Method", "Regret on day 1", f"On day {DAYS}", "Versions not promoted"], rows)
    figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for method, (regrets, *_) in runs.items():
        axes.plot(
            range(1, DAYS + 1),
            [100 * r for r in regrets],
            "o-",
            label="topslot's default" if method == "adversarial" else method,
        )
    axes.set(xlabel="day", ylabel="auction value lost, %", title="Retraining daily on the service's own log", ylim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE.parent / "docs/daily-loop.png", dpi=110)
    off_policy(runs["naive"][2], runs["naive"][3] / "models", runs["adversarial"][3] / "models")


if __name__ == "__main__":
    main()
