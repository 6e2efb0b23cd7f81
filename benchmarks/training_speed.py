"""The default `train` and one epoch beside other tools, and what a single call costs."""

import json
import shutil
import subprocess
import time
from statistics import median

import polars as pl
from matplotlib import pyplot

import markets
import shops
import workload
from harness import DATA, HERE, TOPSLOT, WORK, epoch_rate, learned_by, rival, run_parts, show, timed, train
from topslot.scorer import Scorer
from topslot_training import predict
from truth import excess_log_loss

ROWS, WIDE_ROWS = 4_000_000, 10_000_000
TREES_AND_WABBIT = ("CatBoost", "LightGBM", "Vowpal Wabbit")


def by_topslot(log, config, rows):
    """Its probabilities, and the seconds of the whole command."""
    if isinstance(sections := config, dict):
        tables = {f"tables.{name}": table for name, table in sections.pop("tables", {}).items()}
        lines = [
            line
            for name, section in (sections | tables).items()
            for line in (f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in section.items()))
        ]
        (config := WORK / "speed.toml").write_text("\n".join(lines))
    models, seconds, *_ = train(log, config)
    pctr = predict(rows, models)["pctr"].to_numpy().astype(float)
    shutil.rmtree(models)
    return pctr, seconds


def report(name, truth, runs):
    """Keeps the figures for `plot`."""
    found = {tool: [seconds, 1000 * excess_log_loss(truth.to_numpy(), pctr)] for tool, (pctr, seconds) in runs.items()}
    (WORK / f"speed-{name}.json").write_text(json.dumps(found))
    show(
        [name, "Seconds", "Excess log loss x 1000"], [[tool, f"{s:.1f}", f"{e:.2f}"] for tool, (s, e) in found.items()]
    )


def market():
    """Two turns each, since the host's speed drifts."""
    log, auctions, config, _ = markets.shared_market("content")
    rows, turns = pl.read_parquet(auctions), []
    for _ in range(2):
        turns.append({"topslot": by_topslot(log, DATA / "configs/market.toml", rows)})
        turns[-1] |= {tool: markets.by_rival(tool, True, log, rows, config.features) for tool in TREES_AND_WABBIT}
    runs = {tool: (pctr, median(turn[tool][1] for turn in turns)) for tool, (pctr, _) in turns[0].items()}
    report("market", rows["true_ctr"], runs)


def shop():
    """The peers' seconds leave out the making of their features."""
    files = shops.shared_shop("shop")
    (log, later), rows = files.hand_made(), files.read("auctions")
    runs = {"topslot": by_topslot(f"{files.prefix}log.parquet", files.config(orders=False), rows)}
    runs |= {tool: learned_by(tool, log, later, **shops.RIVALS[tool]) for tool in TREES_AND_WABBIT}
    report("shop", rows["true_ctr"], runs)


def wide():
    """A peer stops adding trees after as long as topslot took, and is given up after twice as long."""
    log, rows = workload.wide_log(WIDE_ROWS), workload.wide_rows(100_000, WIDE_ROWS).with_columns(position=1)
    columns = {part: part for part in ("click", "position", "request", "time")}
    runs = {"topslot": by_topslot(log, {"columns": columns, "features": workload.WIDE}, rows)}
    features = workload.WIDE | {"categorical": [*workload.WIDE["categorical"], "position"]}
    seconds = runs["topslot"][1]
    for tool in TREES_AND_WABBIT:
        try:
            runs[tool] = learned_by(tool, log, rows, seconds=seconds, limit=2 * seconds, **features)
        except subprocess.CalledProcessError as error:
            print(f"{tool} gave no model within {2 * seconds:.0f} s (status {error.returncode})\n")
    report("10 million rows", rows["true_ctr"], runs)


def plot():
    """Error against seconds, from those of the three parts above that have been run."""
    saved = sorted(WORK.glob("speed-*.json"))
    figure, (panels,) = pyplot.subplots(1, len(saved), figsize=(4 * len(saved), 3), layout="constrained", squeeze=False)
    for panel, path in zip(panels, saved, strict=True):
        name = path.stem.removeprefix("speed-")
        for tool, point in json.loads(path.read_text()).items():
            panel.plot(*point, "o", color="tab:blue" if tool == "topslot" else "grey")
            panel.annotate(tool, point, (6, -3), textcoords="offset points", fontsize=9)
        panel.set(
            title=name, xlabel="seconds", xlim=(0, 1.25 * panel.get_xlim()[1]), ylim=(0, 1.15 * panel.get_ylim()[1])
        )
    panels[0].set_ylabel("excess log loss x 1000")
    figure.savefig(HERE.parent / "docs/training-time.png", dpi=90)


def per_call(work, calls):
    started = time.perf_counter()
    for call in calls:
        work(call)
    return (time.perf_counter() - started) / len(calls)


def one_epoch():
    log, ours, theirs = workload.log(ROWS), [], []
    for fused in (False, True):  # in turns, since the host's speed drifts
        ours.append(train(log, workload.config()))
        features = {"categorical": [*workload.CONTEXT, *workload.CANDIDATE], "numeric": workload.NUMBERS}
        peak, found = rival("rechub.py", log=log, fused=fused, **features)
        name = f"torch-rechub, the epoch, {'fused' if fused else 'default'} Adam"
        theirs.append([name, f"{ROWS / found['seconds']:,.0f}", f"{peak:,.0f}"])
    _, seconds, megabytes, results = zip(*ours, strict=True)
    rates = {"the epoch": map(epoch_rate, results), "the whole command": (ROWS / took for took in seconds)}
    rows = [
        [f"topslot, {name}", "{:,.0f} and {:,.0f}".format(*two), f"{max(megabytes):,.0f}"]
        for name, two in rates.items()
    ]
    show(["", "Rows a second", "Peak MB"], rows + theirs)


def starting():
    """What `growth.py` leaves out, because it does not grow with a log."""
    models = workload.model()
    rows = [["`topslot --help`", f"{per_call(timed, [[*TOPSLOT, '--help']] * 5):.2f} s"]]
    rows.append(["Loading and verifying a version", f"{per_call(Scorer.load, [models] * 3):.2f} s"])
    scorer = Scorer.load(models)
    for size in (1, 100):
        calls = [(ads.to_dict(as_series=False), context) for context, ads in workload.requests(size)]
        rows.append(
            [f"`Scorer.score`, {size} candidates", f"{1e6 * per_call(lambda call: scorer.score(*call), calls):.0f} µs"]
        )
    show(["", ""], rows)


if __name__ == "__main__":
    run_parts(__doc__, market, shop, wide, plot, one_epoch, starting)
