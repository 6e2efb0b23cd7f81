"""Scores the small requests of one turn of the event loop in one call. Nothing waits for more to arrive.

A call's fixed cost is most of what a small request costs, and a busy worker finds several ready at once.
"""

import asyncio

from topslot.api.engine import Arranged, Engine, Scored

SMALL_BODY_BYTES = 16 << 10  # a larger request gains little, and would delay the others
_MOST_REQUESTS = 32


class Batcher:
    def __init__(self) -> None:
        self._waiting: dict[Engine, list[tuple[Arranged, asyncio.Future[Scored]]]] = {}

    def score(self, engine: Engine, request: Arranged) -> asyncio.Future[Scored]:
        loop = asyncio.get_running_loop()
        if engine not in self._waiting:
            self._waiting[engine] = []
            loop.call_soon(self._flush, engine)
        self._waiting[engine].append((request, future := loop.create_future()))
        if len(self._waiting[engine]) == _MOST_REQUESTS:
            self._flush(engine)
        return future

    def _flush(self, engine: Engine) -> None:
        if batch := self._waiting.pop(engine, None):
            _score(engine, batch)


def _score(engine: Engine, batch: list[tuple[Arranged, asyncio.Future[Scored]]]) -> None:
    """If the call fails, each request is scored alone, so that only the one at fault is refused."""
    try:
        results = engine.score_together([request for request, _ in batch])
    except Exception as error:
        if len(batch) > 1:
            for one in batch:
                _score(engine, [one])
        elif not batch[0][1].cancelled():
            batch[0][1].set_exception(error)
        return
    for (_, future), scored in zip(batch, results, strict=True):
        if not future.cancelled():
            future.set_result(scored)
