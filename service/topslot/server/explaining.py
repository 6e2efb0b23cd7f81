"""Runs explanations one at a time on a thread of their own, so that they never hold up /score and /rank."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from topslot.api.engine import Engine
from topslot.api.responses import Explanations
from topslot.server.background import give_way
from topslot.server.refusals import Overloaded

_BACKLOG = 8


class Explainer:
    """Answers /explain away from the event loop, so that scoring does not wait for it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, initializer=give_way)
        self._waiting = 0

    async def explain(self, engine: Engine, body: bytes) -> Explanations:
        if self._waiting >= _BACKLOG:
            raise Overloaded
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(engine.explain, body))
        finally:
            self._waiting -= 1
