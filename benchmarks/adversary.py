"""The simulation of Moore et al. 2018 with its sweep of lambda, and the same sweep on a market."""

import argparse
import tomllib
from itertools import product

import numpy as np
import polars as pl
import torch
from scipy.stats import rankdata
from torch import nn

from harness import show
from inprocess import fit_clicks, outputs
from topslot_training.analysis.evaluation.leakage import probe_leakage
from topslot_training.config import parse_config
from topslot_training.methods.click.adversary import squared_covariance
from topslot_training.simulation.feedback import CONFIG, simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.stats.effects.solver import Design, Observations, fit
from truth import judge

LAMBDAS = (0, 0.9, 0.999, 0.9999, 0.99999)
FEATURES = [f"x{i}" for i in range(10)]


def population(random):
    y = random.random(100_000) < 0.1
    return random.normal(y[:, None], 3, (100_000, 10)).astype(np.float32), y.astype(np.float32)


def feedback_loop(random, erased):
    """The last two of 100 days. Each day a logistic regression shows the top two of 250 sets of 100."""
    x, y = population(random)
    first = random.integers(len(y), size=500)
    days = [(x[first], y[first], None)]
    for _ in range(100):
        seen, clicks = (np.concatenate([day[part] for day in days[-2:]]) for part in (0, 1))
        design = Design(np.empty((len(seen), 0), int), np.column_stack([seen, np.ones(len(seen))]))
        weights, _ = fit(design, Observations(clicks, np.ones_like(clicks)), np.ones(11), rounds=5)
        sets = random.integers(len(y), size=(250, 100))
        shown = np.take_along_axis(sets, (-(x @ weights[:10])[sets]).argsort(1)[:, :2], 1)
        clicks = y[shown] * (random.random((250, 2)) >= [0, erased])
        days.append((x[shown.ravel()], clicks.ravel(), np.tile(clicks.mean(0), 250)))
    return [np.concatenate([day[part] for day in days[-2:]]) for part in range(3)]


def auc(label, score):
    positives = label.sum()
    return (rankdata(score) @ label - positives * (positives + 1) / 2) / (positives * (len(label) - positives))


def as_published(x, y, b, weight, with_bypass):
    """Tanh layers of 10, SGD at 0.01, batches of 100, 100 epochs. Returns the scorer."""
    x, y, b = map(torch.tensor, (x, y, b))

    def net(inputs, hidden):
        return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, 1), nn.Flatten(0))

    base, prediction, bias, bypass = nn.Sequential(nn.Linear(10, 10), nn.Tanh()), net(10, 10), net(10, 10), net(1, 1)
    main = torch.optim.SGD(nn.ModuleList([base, prediction, bypass]).parameters(), 0.01)
    adversary = torch.optim.SGD(bias.parameters(), 0.01)
    for rows in (rows for _ in range(100) for rows in torch.randperm(len(y)).split(100)):
        z_a = base(x[rows])
        adversary.zero_grad()
        (bias(z_a.detach()) - b[rows]).square().mean().backward()
        adversary.step()
        logit = prediction(z_a) + (bypass(b[rows, None]) if with_bypass else 0)
        leak = squared_covariance(b[rows], bias(z_a), torch.ones(len(rows)))
        main.zero_grad()
        ((1 - weight) * nn.functional.binary_cross_entropy_with_logits(logit, y[rows]) + weight * leak).backward()
        main.step()
    return lambda rows: prediction(base(torch.tensor(rows))).detach().numpy()


def paper(seeds):
    config = parse_config(
        {"columns": {"click": "click", "position": "position"}, "features": {"numeric": FEATURES}}, ""
    )
    rows = {}
    for erased, seed in product((0, 0.3), range(seeds)):
        torch.manual_seed(seed)
        random = np.random.default_rng(seed)
        (x, y, b), (test_x, test_y) = feedback_loop(random, erased), population(random)
        session, fitted, _ = fit_clicks(
            pl.DataFrame(x, FEATURES).with_columns(click=y, position=np.tile([1, 2], 500)), config
        )
        session.finish(fitted)
        default = auc(test_y, outputs(session, fitted.network, pl.DataFrame(test_x, FEATURES))["pctr"])
        for with_bypass in (True, False):
            sweep = [auc(test_y, as_published(x, y, b, weight, with_bypass)(test_x)) for weight in LAMBDAS]
            rows.setdefault((erased, "yes" if with_bypass else "no"), []).append([*sweep, default])
    header = ["User bias", "Bypass", *(f"lambda {weight}" for weight in LAMBDAS), "topslot's default"]
    show(header, [[*key, *(f"{value:.3f}" for value in np.mean(found, 0))] for key, found in rows.items()])


def market():
    simulation, rows = simulate(MarketSettings(seed=201, random_share=0)), []
    for weight in (0.0, 0.01, 0.05, 0.2, 0.5, 0.9):
        config = parse_config(tomllib.loads(CONFIG) | {"training": {"adversarial_weight": weight}}, "")
        session, fitted, held_out = fit_clicks(simulation.log, config)
        truth = judge(
            simulation.auctions, outputs(session, fitted.network, simulation.auctions)["pctr"], simulation.curve
        )
        leak = session.trainer.follow(probe_leakage(session.job, fitted.network, fitted.held_out))
        loss = held_out.scorecards().summary()["log_loss"]
        rows.append(
            [weight, f"{leak:.3f}", f"{loss:.4f}", f"{1000 * truth['excess_log_loss']:.2f}", f"{truth['regret']:.2%}"]
        )
    show(["Weight", "Leakage", "Held-out log loss", "True excess log loss x 1000", "Regret"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    paper(parser.parse_args().seeds)
    market()
