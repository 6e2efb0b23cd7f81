"""Looks at the scores and features of as many requests as a small share of the time allows."""

from time import perf_counter

from topslot.api.engine import Engine
from topslot.api.scoring import Scored
from topslot.server.metrics import Metrics

TIME_SHARE = 0.01
_BURST_SECONDS = 0.02  # a quiet worker saves up this much time, so that it samples every request of a short burst


class Sampler:
    """Adds a request's scores and features to the metrics, and says when it can afford the next."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.due = 0.0
        """The `perf_counter` time from which another sample is affordable."""

    def sample(self, engine: Engine, scored: Scored) -> None:
        started, metrics = perf_counter(), self._metrics
        for series in (("pctr",), ("version_pctr", engine.version)):
            metrics.histograms[series].observe_all(scored.outputs["pctr"])
        for feature, drift in engine.drift(scored.columns):
            for name in ("values", "missing", "unseen", "out_of_range"):
                metrics.counts[f"feature_{name}", feature] += getattr(drift, name) or 0
            if drift.out_of_range is not None:
                metrics.means["feature_shift", feature].add(drift.shift, drift.values - drift.missing)
        earliest = started - _BURST_SECONDS / TIME_SHARE
        self.due = max(self.due, earliest) + (perf_counter() - started) / TIME_SHARE
