"""Scores a share of the traffic with a second version, on a thread of its own, after the answer."""

import logging
import random
import threading
from collections import deque

from topslot.api.requests import Body
from topslot.server.background import give_way
from topslot.server.logs import log
from topslot.server.metrics import Metrics
from topslot.server.watcher import load_engine
from topslot.settings import Settings
from topslot.types import Floats

_BACKLOG = 16


class Shadow:
    """Compares one version's scores with those that were served. It skips requests when it falls behind."""

    def __init__(self, settings: Settings, version: str, metrics: Metrics) -> None:
        self._share, self._metrics = settings.shadow_share, metrics
        self._waiting: deque[tuple[Body, Floats]] = deque()
        self._arrivals = threading.Semaphore(0)
        try:
            self._engine = load_engine(settings, version)
        except Exception as error:  # a shadow must never keep the service from starting
            self._share = 0
            metrics.counts["model_refusals",] += 1
            log("shadow version refused", logging.ERROR, version=version, reason=error)
        threading.Thread(target=self._work, daemon=True).start()

    def offer(self, body: Body, pctr: Floats) -> None:
        if random.random() >= self._share:
            return
        if len(self._waiting) >= _BACKLOG:
            self._metrics.counts["shadow_requests", "dropped"] += 1
            return
        self._waiting.append((body, pctr))
        self._arrivals.release()

    def _work(self) -> None:
        give_way()
        ratios = self._metrics.histograms["shadow_pctr_ratio",]
        while self._arrivals.acquire():
            body, pctr = self._waiting.popleft()
            try:
                ratios.observe_all(self._engine.evaluate("score", body).outputs["pctr"] / pctr)
            except Exception:  # it may need other features, and ONNX Runtime's errors share no narrower base
                self._metrics.counts["shadow_requests", "failed"] += 1
            else:
                self._metrics.counts["shadow_requests", "scored"] += 1
