"""Reading at scale: the join alone, and many small files."""

import resource
import sys
import time

import numpy as np
import polars as pl

import warehouse
from harness import TOPSLOT, WORK, run_parts, show, timed

JOIN = """
import sys
from topslot_training.config import load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.reading.cells import numbered_batches

config, impressions, clicks, orders = sys.argv[1:]
with open_logs(impressions, load_config(config), clicks=clicks, conversions=orders) as opened:
    batches = (rows for file in opened.files for rows, _ in numbered_batches(file, None))
    assert sum(rows["click"].sum() for rows in batches) == opened.join.clicks
"""


def measured(command):
    """Seconds, CPU seconds and peak megabytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, megabytes, _ = timed(command)
    return np.array([seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, megabytes])


def join():
    """From the files to every joined row read once. A cell has the smaller log, the larger one, and their ratio."""
    logs = {
        "From Parquet": (2_000_000, lambda rows: warehouse.files(rows, "parquet")),
        "A decision log, with 4 of 20 candidates shown": (400_000, lambda rows: warehouse.decisions(rows // 4)),
    }
    rows = []
    for name, (size, files) in logs.items():
        small, large = (measured([sys.executable, "-c", JOIN, *files(count)]) for count in (size, 10 * size))
        cells = [f"{few:.1f}, {many:.1f} ({many / few:.2f}x)" for few, many in zip(small, large, strict=True)]
        rows.append([name, f"{size:,} and {10 * size:,}", *cells])
    show(["The join", "Rows", "Seconds", "CPU seconds", "Peak MB"], rows)


def small_files():
    """CPU seconds of a whole `train`, for the same 2,000 rows in one file and in 500."""
    config, rows = warehouse.files(50_000, "parquet").config, []
    frame = warehouse.part(0, 2000)["impressions"].with_columns(click=pl.int_range(2000).hash(0) % 9 == 0)
    for ending, write in (("csv", "write_csv"), ("parquet", "write_parquet"), ("jsonl", "write_ndjson")):
        seconds = []
        for files in (1, 500):
            (folder := WORK / f"small-{files}-{ending}").mkdir(exist_ok=True)
            for index, part in enumerate(frame.iter_slices(2000 // files)):
                getattr(part, write)(folder / f"{index:03}.{ending}")
            models = WORK / f"models-{time.time_ns()}"
            seconds.append(measured([*TOPSLOT, "train", folder, "--config", config, "--models", models])[1])
        rows.append([ending, *(f"{found:.1f}" for found in seconds), f"{seconds[1] / seconds[0]:.2f}x"])
    show(["CPU seconds of train", "One file", "500 files", "Ratio"], rows)


if __name__ == "__main__":
    run_parts(__doc__, join, small_files)
