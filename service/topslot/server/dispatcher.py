"""The one way from a request to its scores, whichever transport brought it.

So every transport has the same limits, split, batching, metrics, shadow and decision log.
"""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from topslot.api.engine import ENDPOINTS, Engine
from topslot.api.inference import Inferred, as_request, inferred
from topslot.api.requests import Body
from topslot.api.responses import Decided
from topslot.api.tensors import Tensor
from topslot.decisions.records import encode_decision
from topslot.server.admission import Admission
from topslot.server.batching import SMALL_BODY_BYTES, Batcher
from topslot.server.decisions import DecisionLog
from topslot.server.metrics import Metrics
from topslot.server.refusals import Overloaded, Refusal, refusal_for
from topslot.server.sampling import Sampler
from topslot.server.shadow import Shadow
from topslot.server.watcher import ModelWatcher
from topslot.settings import Settings


class Dispatcher:
    """A worker's models, and all that happens to a request between its body and its answer."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics, self.watcher = metrics, ModelWatcher(settings, metrics)
        self.admission = Admission(settings.max_wait_ms)
        folder = settings.decision_log
        self.decisions = DecisionLog(folder, settings.decision_log_bytes, metrics) if folder else None
        self._shadow = Shadow(settings, settings.shadow, metrics) if settings.shadow else None
        by_endpoint = [(name, endpoint) for name in ("request_seconds", "candidates") for endpoint in ENDPOINTS]
        for series in [("pctr",), *by_endpoint]:
            metrics.histograms[series]  # Prometheus sees no increase in a series' first sample
        self._batcher, self._sampler = Batcher(), Sampler(metrics)

    async def decide[Answer](
        self, endpoint: str, body: Body, size: int, answer_of: Callable[[Decided], Answer], chosen: Engine | None = None
    ) -> Answer:
        """Score a body of `size` bytes, and rank it if asked to. A `chosen` version bypasses the split.

        `answer_of` may still refuse the call, so it runs before the page is recorded as served.
        """
        arms, metrics, started = self.watcher.ready(), self.metrics, perf_counter()
        engine, assignment = (chosen, None) if chosen else arms.assign(body)
        try:
            arranged = engine.arrange(endpoint, body)
            is_small = size <= SMALL_BODY_BYTES and engine.score_together.admits(arranged.request)
            scored = await self._batcher.score(engine, arranged, size) if is_small else engine.score(arranged)
            decided = engine.decide(endpoint, scored)
            answer = answer_of(decided)
        except Exception as error:
            refusal = refusal_for(error)
            metrics.counts["version_errors", engine.version, str(refusal.status)] += 1
            raise refusal from None
        now = perf_counter()
        metrics.histograms["version_seconds", engine.version].observe(now - started)
        metrics.histograms["candidates", endpoint].observe(len(decided.ids))
        for table, unknown in scored.unknown.items():
            metrics.counts["table_keys", table] += len(unknown)
            metrics.counts["table_keys_unknown", table] += int(np.count_nonzero(unknown))
        if now > self._sampler.due and decided.ids:
            self._sampler.sample(engine, scored)
        if self._shadow and engine is arms.current:
            self._shadow.offer(body, scored.outputs["pctr"])
        if self.decisions and decided.request_id is not None:
            self.decisions.add(encode_decision(body, decided, assignment))
        return answer

    async def infer(
        self,
        model: str,
        version: str | None,
        tensors: list[Tensor],
        parameters: dict[str, Any],
        request_id: str | None,
        wanted: Sequence[str],
        size: int,
    ) -> Inferred:
        """The same for a call of the Open Inference Protocol."""
        arms = self.watcher.ready()
        engine = arms.named(model, version)
        endpoint, body = as_request(tensors, parameters, request_id, arms.features)
        return await self.decide(endpoint, body, size, partial(inferred, wanted=wanted), engine if version else None)

    def count_answer(self, endpoint: str, started: float) -> None:
        self.metrics.counts["requests", endpoint, "200"] += 1
        self.metrics.histograms["request_seconds", endpoint].observe(perf_counter() - started)

    def count_refusal(self, endpoint: str, refusal: Refusal) -> None:
        self.metrics.counts["requests", endpoint, str(refusal.status)] += 1
        series = ("shed",) if type(refusal) is Overloaded else ("errors", endpoint, str(refusal.status))
        self.metrics.counts[series] += 1
