"""Whether the intervals of evaluate and experiment cover a known truth, and what explanations show."""

import numpy as np
import polars as pl
from scipy.special import logit

import workload
from harness import DATA, TOPSLOT, WORK, run_parts, show, timed, train
from topslot.versions.split import UNITS
from topslot_training import evaluate, predict
from topslot_training.analysis.evaluation.baseline import BASELINE, LEVELLED, PositionLevels
from topslot_training.analysis.experiment.arms import Arms
from topslot_training.analysis.experiment.requests import SUMS
from topslot_training.stats.losses import log_loss
from topslot_training.stats.scorecard import interval

IDS = 2000
EVALUATIONS, SPLITS = 500, 2000


def covers(found, truth):
    return found["low"] < truth < found["high"]


def baseline_coverage():
    """Each log is a fresh draw of pages and clicks from a population whose true probabilities are known."""
    models, random, pages = workload.model(200_000, IDS), np.random.default_rng(0), 50_000
    predict(workload.rows(4 * pages, IDS, seed=1), models, WORK / "population.parquet")
    world = pl.read_parquet(WORK / "population.parquet").drop("tokens", "conversion")
    mine = world["position_pctr"].to_numpy()
    keenness = random.gamma(2, 0.5, pages).repeat(4)  # no model sees it, so a page's clicks go together
    truth = (mine * keenness * random.lognormal(0, 0.2, len(mine))).clip(0, 0.95)
    blind = (world["pctr"].to_numpy() * random.lognormal(-0.6, 0.3, len(mine))).clip(0, 0.95)
    world = world.drop("pctr", "position_pctr").with_columns(old=blind, truth=truth)
    known = world.select("position", label="truth", weight=1.0, **{BASELINE: "old"})
    levelled = PositionLevels.fit([known], "old").add_to(known)[LEVELLED].to_numpy()
    gaps = [(log_loss(truth, mine) - log_loss(truth, theirs)).mean() for theirs in (blind, levelled)]
    rows = []
    for size in (1000, 5000):
        found = []
        for _ in range(EVALUATIONS):
            log = world[(4 * random.integers(pages, size=size)[:, None] + np.arange(4)).ravel()]
            log = log.with_columns(
                request=np.arange(size).repeat(4), click=random.random(4 * size) < log["truth"].to_numpy()
            )
            baseline = evaluate(log, models, baseline="old")["baseline"]
            found.append(
                [covers(r["difference"], gap) for r, gap in zip((baseline, baseline["with_levels"]), gaps, strict=True)]
            )
        rows.append([f"{4 * size:,}", *(f"{share:.1%}" for share in np.mean(found, 0))])
    show(["Rows", "As it stands", "With position levels"], rows)


def simulated_split(random, users, returning, periods, lift):
    """Users differ in how often they come and click, and prices are skewed. A request earns `rate` on average."""
    frames, units, keenness = [], random.integers(UNITS, size=users, dtype=np.uint64), random.gamma(2, 0.5, users)
    for share, rate in periods:
        user = np.arange(users).repeat(random.geometric(0.25, users) if returning else 1)
        treated = units[user] < share * UNITS
        clicks = random.poisson(rate * keenness[user] * (1 + lift * treated)) * 1.0
        sums = dict.fromkeys(SUMS, 1.0) | {
            "clicks": clicks,
            "revenue": clicks * random.lognormal(-0.18, 0.6, len(user)),
        }
        frames.append(pl.DataFrame({"unit": units[user], "treated": treated, "share": share, "time": 0.0} | sums))
    return Arms.of(frames, sum(map(len, frames)))


def split_coverage():
    random, rows = np.random.default_rng(0), []
    designs = {
        "10% of 20,000 requests": (20_000, False, [(0.1, 0.1)]),
        "10% of 5,000 returning users": (5000, True, [(0.1, 0.1)]),
        "50% of 5,000 returning users": (5000, True, [(0.5, 0.1)]),
        "10%, then 50% on a day with twice the click rate": (2500, True, [(0.1, 0.1), (0.5, 0.2)]),
    }
    for name, design in designs.items():
        truth = 0.1 * np.mean([rate for _, rate in design[2]])
        unequal = (simulated_split(random, *design, lift=0.1) for _ in range(SPLITS))
        covered = [[covers(interval(a.difference(m)), truth) for m in ("clicks", "revenue")] for a in unequal]
        equal = (simulated_split(random, *design, lift=0) for _ in range(SPLITS))
        alarms = [[arms.sign("revenue") != 0, not arms.share_check()["passed"]] for arms in equal]
        rows.append([name, *(f"{share:.1%}" for share in (*np.mean(covered, 0), *np.mean(alarms, 0)))])
    show(["Split", "Covers clicks", "Covers revenue", "Equal versions have a winner", "Shares called broken"], rows)


def explanations():
    """On shop, with a category and a number of pure noise added to its features."""
    random, log = np.random.default_rng(0), pl.read_parquet(DATA / "data/shops/shop-log.parquet")
    log = log.with_columns(noise_id=random.integers(50, size=len(log)), noise=random.normal(size=len(log)))
    log.write_parquet(WORK / "noisy-shop.parquet")
    log.tail(10_000).write_parquet(WORK / "to-explain.parquet")
    config = (DATA / "configs/shop.toml").read_text().replace("../data", str(DATA / "data"))
    config = config.replace("categorical = [", 'categorical = ["noise_id", ').replace(
        "numeric = [", 'numeric = ["noise", '
    )
    (WORK / "noisy-shop.toml").write_text(config)
    models, _, _, result = train(WORK / "noisy-shop.parquet", WORK / "noisy-shop.toml")
    out = WORK / "explained.parquet"
    seconds, _, _ = timed([*TOPSLOT, "explain", WORK / "to-explain.parquet", "--models", models, "--out", out])
    rows = pl.read_parquet(out)
    parts = rows.select("base_logit", "^contribution_.*$")
    error = np.abs(parts.sum_horizontal().to_numpy() - logit(rows["pctr"].to_numpy().astype(float))).max()
    print(f"10,000 rows in {seconds:.1f} s; the parts miss the logit by at most {error:.0e}\n")
    importance = result["training"]["importance"]
    sizes = {name: parts[f"contribution_{name}"].abs() for name in importance}
    figures = {name: (size.mean(), size.quantile(0.99), importance[name]["value"]) for name, size in sizes.items()}
    table = [[name, *(f"{figure:.3f}" for figure in found)] for name, found in figures.items()]
    show(["Feature", "Mean absolute contribution", "99th percentile", "Importance"], table)


if __name__ == "__main__":
    run_parts(__doc__, baseline_coverage, split_coverage, explanations)
