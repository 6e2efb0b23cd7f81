"""One epoch on 4 million rows beside torch-rechub, and the time of everything else that users call."""

import time

import polars as pl

import workload
from harness import TOPSLOT, WORK, epoch_rate, rival, show, timed, train
from topslot.scorer import Scorer

ROWS = 4_000_000


def per_call(work, calls):
    started = time.perf_counter()
    for call in calls:
        work(call)
    return (time.perf_counter() - started) / len(calls)


def main():
    log, ours, theirs = workload.log(ROWS), [], []
    for fused in (False, True):  # in turns, since the host's speed drifts
        ours.append(train(log, workload.config()))
        features = {"categorical": [*workload.CONTEXT, *workload.CANDIDATE], "numeric": workload.NUMBERS}
        peak, found = rival(log=log, fused=fused, **features)
        name = f"torch-rechub, the epoch, {'fused' if fused else 'default'} Adam"
        theirs.append([name, f"{ROWS / found['seconds']:,.0f}", f"{peak:,.0f}"])
    ours.append(train(log, workload.config()))
    (models, *_), seconds, megabytes, results = zip(*ours, strict=True)
    rates = {"the epoch": map(epoch_rate, results), "the whole command": (ROWS / took for took in seconds)}
    rows = [
        [f"topslot, {name}", "{1:,.0f} ({0:,.0f} to {2:,.0f})".format(*sorted(three)), f"{max(megabytes):,.0f}"]
        for name, three in rates.items()
    ]
    show(["", "Rows a second", "Peak MB"], rows + theirs)
    print("Layer widths after pruning:", results[0]["training"]["served_widths"], "\n")

    pl.scan_parquet(log).drop("tokens").sink_csv(WORK / "log.csv")
    with_lists = workload.model(1_000_000, lists=True)
    commands = {
        "predict, Parquet to Parquet": ["predict", log, "--models", models, "--out", WORK / "out.parquet"],
        "predict, CSV to CSV": ["predict", WORK / "log.csv", "--models", models, "--out", WORK / "out.csv"],
        "predict with a list feature": ["predict", log, "--models", with_lists, "--out", WORK / "out.parquet"],
        "evaluate": ["evaluate", log, "--models", models],
    }
    rows = [[name, f"{ROWS / timed([*TOPSLOT, *command])[0]:,.0f} rows a second"] for name, command in commands.items()]
    rows.append(["`--help`", f"{per_call(timed, [[*TOPSLOT, '--help']] * 5):.2f} s"])
    rows.append(["Loading and verifying a version", f"{per_call(Scorer.load, [models] * 3):.2f} s"])
    scorer = Scorer.load(models)
    for size in (1, 100):
        calls = [(ads.to_dict(as_series=False), context) for context, ads in workload.requests(size)]
        rows.append(
            [f"`Scorer.score`, {size} candidates", f"{1e6 * per_call(lambda call: scorer.score(*call), calls):.0f} µs"]
        )
    show(["", ""], rows)


if __name__ == "__main__":
    main()
