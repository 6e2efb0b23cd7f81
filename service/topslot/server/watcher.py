"""Keeps a worker on the versions that the models folder names, without ever serving an unverified one."""

import logging
import time

import msgspec

from topslot.api.engine import ENDPOINTS, Engine
from topslot.api.openapi import example
from topslot.api.responses import response_of
from topslot.errors import TopslotError
from topslot.scorer import Scorer
from topslot.server.arms import Arms
from topslot.server.logs import log
from topslot.server.metrics import Metrics
from topslot.server.refusals import NOT_READY, Refusal
from topslot.settings import Settings
from topslot.versions.split import Split
from topslot.versions.store import ModelStore

_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0


def load_engine(settings: Settings, version: str) -> Engine:
    """Verified, and warmed by a request to each endpoint."""
    scorer = Scorer.load(settings.models, version)
    unlimited = Engine(scorer, Settings(settings.models))  # the operator's limits need not admit the example
    for endpoint in ENDPOINTS:
        body = msgspec.json.encode(example(scorer.manifest, endpoint))
        response_of(unlimited.decide(endpoint, unlimited.evaluate(endpoint, body)))
    return Engine(scorer, settings)


class ModelWatcher:
    """`poll` runs on its own thread and swaps `arms` whole, so a request never sees half a change."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._store = ModelStore(settings.models)
        self._refused: dict[str, tuple[float, float]] = {}  # version: when to retry, and the last delay
        self._wanted: tuple[list[str], Split | None] = [], None
        self.arms: Arms | None = None

    def ready(self) -> Arms:
        if self.arms is None:
            raise Refusal(503, NOT_READY)
        return self.arms

    def poll(self) -> None:
        """A worker with no model yet falls back on the versions that were current before."""
        history, split = self._store.history(), self._read_split()
        if (history[:1], split) != self._wanted:
            self._wanted, self._refused = (history[:1], split), {}
        choices = history if self.arms is None else [*history[:1], self.arms.current.version]
        current = next(filter(None, map(self._engine_of, choices)), None)
        if current is None:
            return
        treatment = self._engine_of(split.version) if split and split.control == current.version else None
        trial = (split, treatment) if split and treatment else None
        if self.arms is None or (current, trial) != (self.arms.current, self.arms.trial):
            if trial or (self.arms and self.arms.trial):
                log("split changed", split=msgspec.to_builtins(trial and split))
            self.arms = Arms(current, trial)
            self._metrics.serve([engine.scorer.manifest for engine in self.arms.engines.values()])

    def _read_split(self) -> Split | None:
        try:
            return self._store.split()
        except TopslotError as error:
            if self._is_due("split"):
                self._refuse("split", error)
            return None

    def _engine_of(self, version: str) -> Engine | None:
        if self.arms and version in self.arms.engines:
            return self.arms.engines[version]
        if not self._is_due(version):
            return None
        try:
            engine = load_engine(self._settings, version)
        except Exception as error:  # whatever is wrong with a version, the one before it must go on serving
            self._refuse(version, error)
            return None
        self._metrics.counts["model_loads",] += 1
        log("version loaded", version=version)
        return engine

    def _is_due(self, version: str) -> bool:
        """What was refused is tried again, ever less often: it may be a copy that is still arriving."""
        return version not in self._refused or time.monotonic() >= self._refused[version][0]

    def _refuse(self, version: str, error: Exception) -> None:
        delay = min(2 * self._refused.get(version, (0, _RETRY_SECONDS / 2))[1], _LONGEST_RETRY_SECONDS)
        self._refused[version] = time.monotonic() + delay, delay
        self._metrics.counts["model_refusals",] += 1
        serving = self.arms and self.arms.current.version
        log("version refused", logging.ERROR, version=version, reason=error, serving=serving)
