"""Keeps a worker on the version that the pointer names, without ever serving an unverified one."""

import logging
import time

import msgspec

from topslot.api.engine import ENDPOINTS, Engine
from topslot.api.openapi import example
from topslot.errors import TopslotError
from topslot.scorer import Scorer
from topslot.server.logs import log
from topslot.server.metrics import Tally
from topslot.settings import Settings
from topslot.versions.store import ModelStore

_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0


def load_engine(settings: Settings, version: str) -> Engine:
    """Verified, and warmed by a request to each endpoint."""
    engine = Engine(Scorer.load(settings.models, version), settings)
    for endpoint in ENDPOINTS:
        body = msgspec.json.encode(example(engine.scorer.manifest, endpoint))
        engine.answer(engine.decide(endpoint, engine.evaluate(endpoint, body)))
    return engine


class Follower:
    def __init__(self, settings: Settings, tally: Tally) -> None:
        self._settings, self._tally = settings, tally
        self._store = ModelStore(settings.models)
        self._refused: dict[str, tuple[float, float]] = {}  # version: when to retry, and the last delay
        self._wanted: str | None = None
        self._serving: str | None = None
        self.engine: Engine | None = None

    def poll(self) -> None:
        """A worker with no model yet falls back on the versions that were current before."""
        history = self._store.history()
        if history and history[0] != self._wanted:
            self._wanted, self._refused = history[0], {}
        for version in history if self.engine is None else history[:1]:
            if version == self._serving or self._try(version):
                return

    def _try(self, version: str) -> bool:
        retry_at, delay = self._refused.get(version, (0.0, _RETRY_SECONDS / 2))
        if time.monotonic() < retry_at:  # it may be a copy that is still arriving
            return False
        try:
            engine = load_engine(self._settings, version)
        except (TopslotError, OSError) as error:
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
            self._refused[version] = time.monotonic() + delay, delay
            self._tally.counts["model_refusals",] += 1
            log("version refused", logging.ERROR, version=version, reason=error, serving=self._serving)
            return False
        self.engine, self._serving, self._tally.serving = engine, version, engine.scorer.manifest
        self._tally.counts["model_loads",] += 1
        log("version loaded", version=version)
        return True
