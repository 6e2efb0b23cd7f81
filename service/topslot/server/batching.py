"""Scores the small requests of one turn of the event loop in one call. Nothing waits for more to arrive.

A call's fixed cost is most of what a small request costs, and a busy worker finds several ready at once.
"""

import asyncio

from topslot.api.engine import Arranged, Engine, Scored

SMALL_BODY_BYTES = 4096
_MOST_REQUESTS = 32


class Batcher:
    def __init__(self) -> None:
        self._engine: Engine | None = None
        self._requests: list[Arranged] = []
        self._futures: list[asyncio.Future[Scored]] = []

    def score(self, engine: Engine, request: Arranged) -> asyncio.Future[Scored]:
        loop = asyncio.get_running_loop()
        if engine is not self._engine or len(self._requests) == _MOST_REQUESTS:
            self._flush()
            self._engine = engine
            loop.call_soon(self._flush)
        self._requests.append(request)
        self._futures.append(future := loop.create_future())
        return future

    def _flush(self) -> None:
        engine, requests, futures = self._engine, self._requests, self._futures
        self._engine, self._requests, self._futures = None, [], []
        if engine is None:
            return
        try:
            for future, scored in zip(futures, engine.score_together(requests), strict=True):
                if not future.cancelled():
                    future.set_result(scored)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
