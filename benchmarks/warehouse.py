"""Large inputs that are made on first use: a warehouse's three kinds of file, and a service's decision log."""

from compression import zstd
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from harness import WORK
from topslot.api.responses import Decided, Page
from topslot.decisions.records import encode_decision
from topslot.versions.split import Assignment, Split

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


class Files(NamedTuple):
    config: Path
    impressions: Path
    clicks: Path
    orders: Path


def part(index, rows=FILE_ROWS):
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


def files(rows, ending):
    """A folder for each of the three."""
    folder = WORK / f"warehouse-{rows}-{ending}"
    if not (config := folder / "config.toml").exists():
        for index in range(-(-rows // FILE_ROWS)):
            for name, frame in part(index, min(rows, FILE_ROWS)).items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                getattr(frame, f"write_{ending}")(folder / name / f"{index:03}.{ending}")
        config.write_text(CONFIG)
    return Files(config, *(folder / name for name in Files._fields[1:]))


def decisions(requests):
    """Calls of /rank during a split of 10%, with 20 candidates and 4 winners each, and their clicks and orders."""
    folder, split, ids = WORK / f"decisions-{requests}", Split("old", "new", 0.1), list(range(20))
    found = Files(*(folder / name for name in ("config.toml", "decisions.jsonl.zst", "clicks.csv", "orders.csv")))
    if found.config.exists():
        return found
    folder.mkdir(exist_ok=True)
    candidates = [{"id": i, "bid": 1.0, "features": {"ad_id": f"ad{i}", "price": 1.5 * i}} for i in ids]
    body = msgspec.json.encode({"context": {"keyword": "kw", "device": "d"}, "candidates": candidates})
    page, scores = Page([3, 1, 4, 15], [0.5] * 4, [0.1] * 4, {}), {"pctr": np.full(20, 0.1)}
    with zstd.open(found.impressions, "wb") as file:
        for name in map(str, range(requests)):
            arm = Assignment("old", "new", 0.1, None, unit=(unit := split.hash(name)), treated=split.treats(unit))
            decided = Decided("new" if arm.treated else "old", name, ids, scores, True, page)
            file.write(encode_decision(body, decided, arm) + b"\n")
    clicks = pl.DataFrame({"request_id": range(0, requests, 3), "id": 3})
    clicks.write_csv(found.clicks)
    clicks.gather_every(10).write_csv(found.orders)
    found.config.write_text(CONFIG)
    return found
