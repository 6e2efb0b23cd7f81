"""What the service's optional parts cost: the decision log, a split and the metrics."""

import json
import os
import shutil
import time
from contextlib import ExitStack

import httpx
import numpy as np
import polars as pl

import by_id
import workload
from harness import WORK, in_turns, load, run_parts, show, topslot_server
from topslot.server.metrics import Metrics
from topslot.server.sampling import TIME_SHARE
from topslot.versions.store import ModelStore
from workload import as_columns, as_rows, bodies


def as_page(context, ads, bids):
    return as_columns(context, ads, bids) | {"slots": 4}


def throughput():
    """/rank with the decision log and with a split, as a share of its requests a second without them."""
    plain = workload.model()
    shutil.rmtree(splitting := WORK / "splitting", ignore_errors=True)
    store = ModelStore(shutil.copytree(plain, splitting))
    store.start_split(shutil.copytree(store.folder(), splitting / "trial").name, 0.1, by="user")
    os.sync()
    variants = {
        "plain": [plain],
        "with the decision log": [plain, "--decision-log", WORK / "decisions"],
        "with a split of 10% by user": [splitting],
    }
    requests = {
        "20 candidates, 4 slots": bodies(as_page, 20, True),
        "100, 4 slots": bodies(as_page, 100, True),
        "100, all ranked": bodies(as_columns, 100, True),
        "1,000, 4 slots": bodies(as_page, 1000, True),
    }
    with ExitStack() as stack:
        urls = {name: stack.enter_context(topslot_server(*options))[0] for name, options in variants.items()}
        found = [in_turns({name: (f"{url}/rank", path) for name, url in urls.items()}, 9) for path in requests.values()]
    rows = [
        [name, *(f"{one[name]['rate']:,.0f} ({one[name]['rate'] / one['plain']['rate']:.2f})" for one in found)]
        for name in variants
    ]
    show(["/rank", *requests], rows)
    shutil.rmtree(WORK / "decisions")


def _shop_requests(form, whole):
    """From 20 of the shop's ads each."""
    for line in by_id.bodies("whole" if whole else "ids", by_id.shop_ads(), 20, whole).read_text().splitlines():
        body = json.loads(line)
        bids = np.random.default_rng(len(line)).uniform(0.1, 3, 20).round(2)
        yield form(body["context"], pl.DataFrame(body["candidates"]["features"] | {"bid": bids}), bids=True)


def decision_sizes():
    """Format 1 held each request and its answer as they were sent, and every pctr."""
    cases = {
        "the shop, whole features in rows": (by_id.shop_model(), _shop_requests(as_rows, whole=True)),
        "the shop, by id in rows": (by_id.shop_model(), _shop_requests(as_rows, whole=False)),
        "random features in rows": (workload.model(), (as_rows(*one, bids=True) for one in workload.requests(20))),
        "random features in columns": (
            workload.model(),
            (as_columns(*one, bids=True) for one in workload.requests(20)),
        ),
    }
    pctr, rows = workload.as_json(np.random.default_rng(0).random(20, np.float32).tolist()), []
    for name, (models, requests) in cases.items():
        shutil.rmtree(folder := WORK / "decisions", ignore_errors=True)
        with topslot_server(models, "--decision-log", folder) as (url, _), httpx.Client(trust_env=False) as client:
            texts = [workload.as_json(request | {"slots": 4}) for request in requests]
            before = np.mean([len(text + client.post(f"{url}/rank", content=text).text + pctr) + 70 for text in texts])
        now = sum(file.stat().st_size for file in folder.iterdir()) / len(texts)
        rows.append([name, f"{before:,.0f}", f"{now:,.0f}", f"{before / now:.1f}x"])
    show(["Bytes for 20 candidates and 4 slots", "Format 1", "Format 2", "Smaller by"], rows)


def metrics_cost():
    """The time that the request path spends counting, as a share of a whole request at full load."""
    metrics, started = Metrics(WORK), time.perf_counter()
    for _ in range(100_000):
        metrics.counts["requests", "score", "200"] += 1
        metrics.histograms["request_seconds", "score"].observe(time.perf_counter() - started)
        metrics.histograms["version_seconds", "a version"].observe(time.perf_counter() - started)
        metrics.histograms["candidates", "score"].observe(1)
    each = (time.perf_counter() - started) / 100_000
    with topslot_server(workload.model()) as (url, _):
        rate = load(f"{url}/score", bodies(as_columns, 1))["rate"]
    print(
        f"Counting takes {each * 1e6:.1f} µs, which is {each * rate:.1%} of a one-candidate request; "
        f"sampling is capped at {TIME_SHARE:.0%}\n"
    )


if __name__ == "__main__":
    run_parts(__doc__, throughput, decision_sizes, metrics_cost)
