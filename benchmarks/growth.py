"""Every command's time and peak memory, on some rows and on ten and a hundred times as many."""

import shutil
import time

import numpy as np
import polars as pl

import by_id
import topslot_training
import warehouse
import workload
from harness import TOPSLOT, WORK, run_parts, show, timed
from inprocess import quietly

IDS = 100_000
MODELS = WORK / "growing"


def default_config(with_times=True):
    """The speed workload's columns, and no setting. Without `time` and `request`, the split works differently."""
    lines = workload.config(narrow=True).read_text().partition("[training]")[0].splitlines()
    (path := WORK / "default.toml").write_text(
        "\n".join(line for line in lines if with_times or not line.startswith(("time", "request")))
    )
    return path


def new_models(*copied):
    shutil.rmtree(MODELS, ignore_errors=True)
    return shutil.copytree(*copied, MODELS) if copied else MODELS


def model():
    return workload.model(1_000_000, IDS, narrow=True)


def command_line(verb, arguments):
    """From the arguments of the function. The first of them is the command's own, and `True` is a flag."""
    words = [arguments.pop(next(iter(arguments)))] if verb != "refresh" else []
    for name, value in arguments.items():
        if name == "tables":
            words += [word for table, path in value.items() for word in ("--table", f"{table}={path}")]
        else:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    return [*TOPSLOT, verb, *words]


def in_python(verb, arguments):
    """Seconds of a second call, as in a notebook, with a Parquet log given as a frame."""
    for _ in range(2):
        given = arguments()
        for name in {"logs", "rows"} & given.keys():
            given[name] = pl.read_parquet(given[name]) if any(given[name].glob("*.parquet")) else given[name]
        with quietly():
            started = time.perf_counter()
            getattr(topslot_training, verb)(**given)
    return time.perf_counter() - started


def measure(smallest, commands):
    """`commands` maps a label, which starts with the verb, to a function from a number of rows to its arguments."""
    rows, sizes = [], [smallest, 10 * smallest, 100 * smallest]
    for label, arguments in commands.items():
        verb = label.split("`")[1]
        costs = np.array([timed(command_line(verb, arguments(size)))[:2] for size in sizes])
        python = in_python(verb, lambda arguments=arguments: arguments(smallest))
        cells = [f"{seconds:.1f} s, {megabytes:,.0f} MB" for seconds, megabytes in costs]
        rows.append([label, f"{python:.1f} s", *cells, "{:.1f}x, {:.2f}x".format(*costs[2] / costs[1])])
    show(["", f"{smallest:,}, in Python", *(f"{size:,}" for size in sizes), "Last over middle"], rows)


def training():
    def fresh(rows, with_times=True):
        return {"logs": workload.log(rows, IDS), "config": default_config(with_times), "models": new_models()}

    def warm(rows):
        later = workload.log(rows, IDS, first_row=1_000_000)
        return {
            "logs": later,
            "config": workload.config(narrow=True),
            "models": new_models(model()),
            "warm_start": True,
        }

    commands = {
        "`train`": fresh,
        "`train`, without `time` and `request`": lambda rows: fresh(rows, with_times=False),
        "`train`, a warm start": warm,
        "`compare`, with `epochs = 1`": lambda rows: {
            "logs": workload.log(rows, IDS),
            "config": workload.config(narrow=True),
        },
        "`diagnose`": lambda rows: {"logs": workload.log(rows, IDS), "config": default_config()},
    }
    measure(100_000, commands)


def reading():
    def inspect(rows, ending):
        files = warehouse.files(rows, ending)
        return {"logs": files.impressions, "clicks": files.clicks, "conversions": files.orders}

    def predict(rows, ending):
        return {"rows": workload.log(rows, IDS, ending=ending), "models": model(), "out": WORK / f"out.{ending}"}

    commands = {
        "`inspect` with the join, Parquet": lambda rows: inspect(rows, "parquet"),
        "`inspect` with the join, CSV": lambda rows: inspect(rows, "csv"),
        "`predict`, Parquet": lambda rows: predict(rows, "parquet"),
        "`predict`, CSV": lambda rows: predict(rows, "csv"),
        "`evaluate`": lambda rows: {"logs": workload.log(rows, IDS), "models": model(), "by": "price"},
    }
    measure(100_000, commands)


def explaining():
    def explain(rows):
        return {"rows": workload.log(rows, IDS), "models": model(), "out": WORK / "out.parquet"}

    measure(2000, {"`explain`": explain})


def experiments():
    """In requests, of which four candidates each are shown."""

    def experiment(requests):
        files = warehouse.decisions(requests)
        return {"decisions": files.impressions, "clicks": files.clicks}

    measure(10_000, {"`experiment`": experiment})


def refreshing():
    """In new ads. Their keys are held in memory."""

    def refresh(ads):
        return {"models": new_models(by_id.shop_model()), "tables": {"ads": by_id.new_ads(ads)}}

    measure(10_000, {"`refresh`": refresh})


if __name__ == "__main__":
    run_parts(__doc__, training, reading, explaining, experiments, refreshing)
