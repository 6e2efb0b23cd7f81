"""Prometheus metrics that add up across workers.

A worker counts in plain lists and dicts, which costs a request about a microsecond, and publishes
them to a shared folder several times a second. Whichever worker is scraped sums the folder. The
counts of a dead worker stay in it, so that counters never fall.
"""

import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from topslot.types import Floats
from topslot.versions.manifest import Manifest

_STALE_SECONDS = 5
_KEPT_VERSIONS = 6  # each has about 30 series, and hourly training would add them without end
_HALF_LIFE_SECONDS = 120  # shorter shows a shift sooner, and makes the mean noisier

COUNTERS = {
    "requests": ("Answers given", ["endpoint", "status"]),
    "errors": ("Requests refused or failed, other than shed ones", ["endpoint", "status"]),
    "version_errors": ("Requests that a version could not answer", ["version", "status"]),
    "shed": ("Requests turned away under overload", []),
    "abandoned": ("Requests whose client had gone before they were read", []),
    "model_loads": ("Versions that a worker loaded", []),
    "model_refusals": ("Versions that a worker refused", []),
    "feature_values": ("Feature values in sampled requests", ["feature"]),
    "feature_missing": ("Those that were missing", ["feature"]),
    "feature_unseen": ("Those that training never saw", ["feature"]),
    "feature_out_of_range": ("Numbers outside the range that training saw", ["feature"]),
    "table_keys": ("Keys that were looked up in a table", ["table"]),
    "table_keys_unknown": ("Those that it lacks, where the request brought none of its features", ["table"]),
    "shadow_requests": ("Requests chosen for the shadow version", ["result"]),
    "decisions": ("Records for the decision log", ["result"]),
}
_RATIOS = [0.5, 0.8, 0.9, 0.95, 0.99, 1.01, 1.05, 1.1, 1.25, 2]
_SECONDS = [1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1]
_PROBABILITIES = [1e-4, 3e-4, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5]
HISTOGRAMS: dict[str, tuple[str, list[str], list[float]]] = {
    "request_seconds": ("From a request's headers to its answer", ["endpoint"], _SECONDS),
    "version_seconds": ("What a version took to read, score and rank a request", ["version"], _SECONDS),
    "candidates": ("Candidates in a request", ["endpoint"], [0, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000]),
    "pctr": ("pctr in sampled requests", [], _PROBABILITIES),
    "version_pctr": ("The same for each version", ["version"], _PROBABILITIES),
    "shadow_pctr_ratio": ("The shadow version's pctr over the current version's", [], _RATIOS),
}
MEANS = {"feature_shift": ("A number's recent mean, in standard deviations from its mean in training", ["feature"])}

type Series = tuple[str, ...]
"""A metric's name, then its labels' values."""


class Histogram:
    """How many values fell at or below each bound, and their sum."""

    def __init__(self, bounds: list[float]) -> None:
        self._bounds = bounds
        self.cells = [0.0] * (len(bounds) + 2)  # a count for each bucket, then the sum

    def observe(self, value: float) -> None:
        self.cells[bisect_left(self._bounds, value)] += 1
        self.cells[-1] += value

    def observe_all(self, values: Floats) -> None:
        counts = np.bincount(np.searchsorted(self._bounds, values), minlength=len(self._bounds) + 1)
        self.cells = np.add(self.cells, [*counts.tolist(), float(values.sum())]).tolist()


class RecentMean:
    """Older values count for less, and for half after _HALF_LIFE_SECONDS."""

    def __init__(self) -> None:
        self.cells, self._updated = [0.0, 0.0], time.monotonic()  # the weighted sum, and the weight

    def add(self, total: float, count: int) -> None:
        kept = 0.5 ** (((now := time.monotonic()) - self._updated) / _HALF_LIFE_SECONDS)
        self.cells, self._updated = [kept * self.cells[0] + total, kept * self.cells[1] + count], now


class _Histograms(dict[Series, Histogram]):
    def __missing__(self, series: Series) -> Histogram:
        return self.setdefault(series, Histogram(HISTOGRAMS[series[0]][2]))


class Metrics(Collector):
    """This worker's counts. Each series is written by one thread only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / f"{os.getpid()}-{time.monotonic_ns()}.json"
        self.histograms = _Histograms()
        self.means: defaultdict[Series, RecentMean] = defaultdict(RecentMean)
        self.counts: defaultdict[Series, float] = defaultdict(int)
        self.counts.update({(name,): 0 for name, (_, labels) in COUNTERS.items() if not labels})
        self._serving: list[Manifest] = []
        self._served: list[str] = []

    def serve(self, manifests: list[Manifest]) -> None:
        """Note the versions that are served from now on, and forget the series of those that were long ago."""
        self._serving, versions = manifests, [manifest.version for manifest in manifests]
        self._served = [*(version for version in self._served if version not in versions), *versions][-_KEPT_VERSIONS:]
        for table in (self.counts, self.histograms):
            for series in list(table):
                if series[0].startswith("version_") and series[1] not in self._served:
                    del table[series]

    def publish(self) -> None:
        cells = [(series, [count]) for series, count in self.counts.copy().items()]
        others = [(series, one.cells) for kind in (self.histograms, self.means) for series, one in kind.copy().items()]
        models = [(manifest.version, manifest.method, manifest.trained.timestamp()) for manifest in self._serving]
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # systemd clears /dev/shm when a user logs out
        pending = self._file.with_suffix(".pending")
        pending.write_bytes(msgspec.json.encode([time.time(), models, [*cells, *others]]))
        pending.replace(self._file)

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals: defaultdict[str, dict[Series, Any]] = defaultdict(dict)
        workers: defaultdict[tuple[str, str, float], int] = defaultdict(int)
        for file in self._folder.glob("*.json"):
            published, models, entries = msgspec.json.decode(file.read_bytes())
            is_alive = time.time() - published < _STALE_SECONDS
            for model in models if is_alive else []:
                workers[tuple(model)] += 1
            for (name, *labels), cells in entries:
                if is_alive or name not in MEANS:
                    totals[name][tuple(labels)] = np.add(totals[name].get(tuple(labels), 0), cells)
        for name, (meaning, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"topslot_{name}", meaning, labels=labels)
            for values, cells in sorted(totals[name].items()):
                counter.add_metric(values, cells[0])
            yield counter
        for name, (meaning, labels, bounds) in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"topslot_{name}", meaning, labels=labels)
            for values, cells in sorted(totals[name].items()):
                limits = [*(str(float(bound)) for bound in bounds), "+Inf"]
                histogram.add_metric(values, list(zip(limits, cells[:-1].cumsum(), strict=True)), cells[-1])
            yield histogram
        for name, (meaning, labels) in MEANS.items():
            gauge = GaugeMetricFamily(f"topslot_{name}", meaning, labels=labels)
            for values, (total, weight) in sorted(totals[name].items()):
                gauge.add_metric(values, total / weight if weight else 0)
            yield gauge
        serving = GaugeMetricFamily("topslot_model_workers", "Workers on a version", labels=["version", "method"])
        age = GaugeMetricFamily("topslot_model_age_seconds", "Since a served version was trained", labels=["version"])
        for (version, method, created), count in workers.items():
            serving.add_metric([version, method], count)
            age.add_metric([version], time.time() - created)
        yield from (serving, age)
