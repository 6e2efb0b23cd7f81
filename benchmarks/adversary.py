"""The simulation of Moore et al. 2018 with its sweep of lambda, and the adversary on markets that suit it."""

import tomllib
from itertools import product

import numpy as np
import polars as pl
import torch
from scipy.stats import rankdata
from torch import nn

from harness import run_parts, show
from inprocess import scored
from topslot_training.model.adversary import squared_covariance
from topslot_training.simulation.feedback import CONFIG, simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.stats.effects.design import Dense, Design
from topslot_training.stats.effects.likelihood import Binomial
from topslot_training.stats.effects.solver import Prior, fit
from truth import cell, judge

MARKETS = {  # all have position-biased counters, and no random pages
    "ads move daily": {},
    "ads hardly move": {"update_minutes": 5 * 1440},
    "no ad moves": {"frozen": True, "keywords": 1500},
    "private signal": {"private": 0.6},
}
WEIGHTS = (0.0, 0.03, 0.2, 0.5)
SEEDS = 3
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
        design = Design([Dense(np.vstack([seen.T, np.ones(len(seen))]))], len(seen))
        observed, prior = Binomial(clicks, *np.ones((2, len(seen)))), Prior(np.zeros(11), np.ones(11))
        weights = fit(design, observed, prior, prior.mean, rounds=5, steps=11).weights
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


def paper():
    config = {"columns": {"click": "click", "position": "position"}, "features": {"numeric": FEATURES}}
    rows = {}
    for erased, seed in product((0, 0.3), range(SEEDS)):
        torch.manual_seed(seed)
        random = np.random.default_rng(seed)
        (x, y, b), (test_x, test_y) = feedback_loop(random, erased), population(random)
        log = pl.DataFrame(x, FEATURES).with_columns(click=y, position=np.tile([1, 2], 500))
        default = auc(test_y, scored(log, config, pl.DataFrame(test_x, FEATURES))[0]["pctr"].to_numpy())
        for with_bypass in (True, False):
            sweep = [auc(test_y, as_published(x, y, b, weight, with_bypass)(test_x)) for weight in LAMBDAS]
            rows.setdefault((erased, "yes" if with_bypass else "no"), []).append([*sweep, default])
    header = ["User bias", "Bypass", *(f"lambda {weight}" for weight in LAMBDAS), "topslot's default"]
    show(header, [[*key, *(f"{value:.3f}" for value in np.mean(found, 0))] for key, found in rows.items()])


def markets():
    rows = []
    for seed, (name, settings) in enumerate(MARKETS.items(), 201):
        simulation, cells = simulate(MarketSettings(seed=seed, random_share=0, **settings)), []
        config = tomllib.loads(CONFIG)
        del config["columns"]["conversion"]
        for training in [{"adversarial_weight": weight} for weight in WEIGHTS] + [{}]:
            scores, manifest = scored(simulation.log, config | {"training": training}, simulation.auctions)
            cells.append(cell(judge(simulation.auctions, scores["pctr"].to_numpy().astype(float), simulation.curve)))
        rows.append([name, *cells[:-1], manifest.training["adversarial_weight"]])
    show(["Market", *(f"Weight {weight:g}" for weight in WEIGHTS), "The default chooses"], rows)


if __name__ == "__main__":
    run_parts(__doc__, paper, markets)
