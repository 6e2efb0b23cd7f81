"""Scores the requests that a worker has at hand together. No timer waits for more to arrive.

Fixed costs are most of what a small request costs, and a busy worker finds several ready at once. A request takes a few
turns of the event loop from its socket to here, so a batch closes once as many turns have brought nothing new.
"""

import asyncio
from dataclasses import dataclass, field

from topslot.api.engine import Engine
from topslot.api.scoring import Arranged, Scored

SMALL_BODY_BYTES = 64 << 10  # a larger request gains nothing from company
_QUIET_TURNS = 5  # fewer leaves a busy worker's batches small; each costs a lone request a few microseconds
_MOST_REQUESTS = 32
_MOST_BYTES = 128 << 10  # of their bodies. More shares the fixed costs further, but no longer fits the CPU's cache.


@dataclass
class _Batch:
    waiting: list[tuple[Arranged, asyncio.Future[Scored]]] = field(default_factory=list)
    size: int = 0
    quiet_turns: int = 0


class Batcher:
    """Gathers the small requests that are ready together, and scores them in one call."""

    def __init__(self) -> None:
        self._batches: dict[Engine, _Batch] = {}

    def score(self, engine: Engine, request: Arranged, size: int) -> asyncio.Future[Scored]:
        """`size` is that of the request's body."""
        loop = asyncio.get_running_loop()
        if (batch := self._batches.get(engine)) is None:
            batch = self._batches[engine] = _Batch()
            loop.call_soon(self._gather, loop, engine, batch)
        batch.waiting.append((request, future := loop.create_future()))
        batch.size, batch.quiet_turns = batch.size + size, 0
        if len(batch.waiting) == _MOST_REQUESTS or batch.size > _MOST_BYTES:
            self._flush(engine)
        return future

    def _gather(self, loop: asyncio.AbstractEventLoop, engine: Engine, batch: _Batch) -> None:
        if self._batches.get(engine) is not batch:
            return
        batch.quiet_turns += 1
        if batch.quiet_turns > _QUIET_TURNS:
            self._flush(engine)
        else:
            loop.call_soon(self._gather, loop, engine, batch)

    def _flush(self, engine: Engine) -> None:
        _score(engine, self._batches.pop(engine).waiting)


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
