"""Reading at scale: the join's memory, many small files, and how `inspect` and `predict` grow with the rows."""

import resource
import sys
import time

import msgspec
import numpy as np
import polars as pl

from harness import TOPSLOT, WORK, run_parts, show, timed, train
from topslot.api.responses import Page
from topslot.decisions.records import FORMAT, Record, zstd

FILE_ROWS = 500_000
CONFIG = """
[columns]
position = "position"
time = "time"
ad = "ad_id"
[features]
categorical = ["ad_id", "keyword", "device"]
numeric = ["price"]
[events]
key = ["impression_id"]
[training]
epochs = 1
"""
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


def warehouse_part(index, rows=FILE_ROWS):
    """Impressions with text ids, and the clicks and orders that followed them, in another order."""
    random, number = np.random.default_rng(index), np.arange(rows) + index * rows
    ad, position = (20_000 * random.random(rows) ** 3).astype(int), number % 4 + 1
    numbers = pl.DataFrame({"number": number, "ad": ad, "keyword": random.integers(3000, size=rows)})
    impressions = numbers.select(
        impression_id=pl.format("imp-{}", pl.col("number").hash(0)),
        time=(1_772_323_200_000 + 30 * pl.col("number")).cast(pl.Datetime("ms")),
        ad_id=pl.format("ad{}", "ad"),
        keyword=pl.format("kw{}", "keyword"),
        device=pl.format("d{}", pl.col("keyword") % 3),
        price=random.lognormal(3, 1, rows).round(2),
        position=position,
    )
    clicked = impressions.filter(random.random(rows) < (0.04 + 0.02 * (ad % 7)) / position).sample(
        fraction=1, shuffle=True, seed=0
    )
    clicks = clicked.select("impression_id", click_time=pl.col("time") + pl.duration(seconds=9))
    orders = clicked.head(len(clicked) // 10).select(
        "impression_id", order_time=pl.col("time") + pl.duration(hours=5), order_value="price"
    )
    return {"impressions": impressions, "clicks": clicks, "orders": orders}


def warehouse(rows, ending):
    """A folder for each of the three, made on first use, and their config."""
    folder = WORK / f"warehouse-{rows}-{ending}"
    if not (config := folder / "config.toml").exists():
        for index in range(-(-rows // FILE_ROWS)):
            for name, frame in warehouse_part(index, min(rows, FILE_ROWS)).items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                getattr(frame, f"write_{ending}")(folder / name / f"{index:03}.{ending}")
        config.write_text(CONFIG)
    return config, *(folder / name for name in ("impressions", "clicks", "orders"))


def decision_log(rows):
    """Calls of /rank with 20 candidates and 4 winners each, and their clicks and orders."""
    folder, pages = WORK / f"decisions-{rows}", rows // 4
    if not (config := folder / "config.toml").exists():
        folder.mkdir(exist_ok=True)
        features = ({"ad_id": f"ad{i}", "price": 1.5 * i} for i in range(20))
        candidates = [{"id": i, "bid": 1.0, "features": given} for i, given in enumerate(features)]
        request = msgspec.json.encode({"context": {"keyword": "kw", "device": "d"}, "candidates": candidates})
        page, scores = Page([3, 1, 4, 15], [0.5] * 4, [0.1] * 4, {}), {"pctr": [0.1] * 20}
        with zstd.open(folder / "decisions.jsonl.zst", "wb") as file:
            for index in range(pages):
                record = Record(FORMAT, 1.8e9 + index, "v", index, msgspec.Raw(request), scores, page)
                file.write(msgspec.json.encode(record) + b"\n")
        clicks = pl.DataFrame({"request_id": range(0, pages, 3), "id": 3})
        clicks.write_csv(folder / "clicks.csv")
        clicks.gather_every(10).write_csv(folder / "orders.csv")
        config.write_text(CONFIG)
    return config, *(folder / name for name in ("decisions.jsonl.zst", "clicks.csv", "orders.csv"))


def measured(command):
    """Seconds, CPU seconds and peak megabytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, megabytes, _ = timed(command)
    return np.array([seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, megabytes])


def show_growth(commands, sizes):
    """`commands` gives each name a function from a number of rows to its command line."""
    rows = []
    for name, command in commands.items():
        small, large = (measured(command(size)) for size in sizes)
        rows.append(
            [
                name,
                *(
                    f"{a:.{digits}f}, {b:.{digits}f} ({b / a:.2f}x)"
                    for a, b, digits in zip(small, large, (1, 1, 0), strict=True)
                ),
            ]
        )
    show([" and ".join(f"{size:,}" for size in sizes) + " rows", "Seconds", "CPU seconds", "Peak MB"], rows)


def join():
    """From three folders of Parquet to every joined row read once."""
    show_growth(
        {"join": lambda rows: [sys.executable, "-c", JOIN, *warehouse(rows, "parquet")]}, (2_000_000, 20_000_000)
    )


def decisions():
    show_growth(
        {"join of a decision log": lambda rows: [sys.executable, "-c", JOIN, *decision_log(rows)]}, (500_000, 5_000_000)
    )


def commands():
    config, impressions, clicks, _ = warehouse(50_000, "parquet")
    models = train(impressions, config, "--clicks", clicks)[0]

    def inspect(rows, ending):
        _, impressions, clicks, orders = warehouse(rows, ending)
        return [*TOPSLOT, "inspect", impressions, "--clicks", clicks, "--conversions", orders]

    def predict(rows, ending):
        return [*TOPSLOT, "predict", warehouse(rows, ending)[1], "--models", models, "--out", WORK / f"scored.{ending}"]

    runs = {
        f"{command.__name__}, {ending}": lambda rows, command=command, ending=ending: command(rows, ending)
        for command in (inspect, predict)
        for ending in ("parquet", "csv")
    }
    show_growth(runs, (1_000_000, 10_000_000))


def small_files():
    """CPU seconds of a whole `train`, for the same 2,000 rows in one file and in 500."""
    config, rows = warehouse(50_000, "parquet")[0], []
    frame = warehouse_part(0, 2000)["impressions"].with_columns(click=pl.int_range(2000).hash(0) % 9 == 0)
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
    run_parts(__doc__, join, decisions, commands, small_files)
