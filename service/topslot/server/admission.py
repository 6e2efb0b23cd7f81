"""Which requests a worker takes on: by their key, and by how far behind it is."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter

from topslot.server.refusals import Overloaded, Refusal

_ALWAYS_SERVED = 16  # a burst of this many is served however long it takes, so that a few slow requests shed nothing
_PAUSE_SECONDS = 0.002  # with no call for this long, none is queued. Shorter may miss one, and longer idles the worker.
_MOST_HELD = 256


def check_key(key: bytes, authorization: bytes, x_api_key: bytes) -> None:
    scheme, _, token = authorization.partition(b" ")
    if not hmac.compare_digest(token if scheme.lower() == b"bearer" else x_api_key, key):
        raise Refusal(401, "send the API key as `Authorization: Bearer KEY` or `X-API-Key: KEY`")


class Admission:
    """Scoring runs on the event loop, so the queue is whatever one turn of the loop finds ready.

    A turn may work for `max_wait_ms`; requests that it has not reached by then are shed.
    """

    def __init__(self, max_wait_ms: float) -> None:
        self._max_wait = max_wait_ms / 1000
        self._served = 0
        self._deadline = 0.0

    def take_turn(self) -> None:
        self._served += 1
        if self._served == 1:
            self._deadline = perf_counter() + self._max_wait
            asyncio.get_running_loop().call_soon(self._end_turn)
        elif self._served > _ALWAYS_SERVED and perf_counter() > self._deadline:
            raise Overloaded

    def _end_turn(self) -> None:
        self._served = 0


class HiddenQueue:
    """gRPC queues calls out of sight and hands them over one at a time, so no turn would ever find too many.

    Once a worker has been busy for `max_wait_ms` on end, this holds calls until that queue is empty, and then lets
    them all into one turn.
    """

    def __init__(self, max_wait_ms: float, max_bytes: int) -> None:
        self._max_wait, self._max_bytes = max_wait_ms / 1000, max_bytes
        self._busy_since = self._last_active = 0.0
        self._emptied = asyncio.Event()
        self._inside = self._held = self._held_bytes = 0

    @asynccontextmanager
    async def passing(self, size: int) -> AsyncIterator[None]:
        """Around the work for one call of `size` bytes."""
        now = perf_counter()
        if not self._inside and now - self._last_active > _PAUSE_SECONDS:
            self._busy_since = now
        self._inside, self._last_active = self._inside + 1, now
        try:
            if now - self._busy_since > self._max_wait:
                await self._hold(size)
            yield
        finally:
            self._inside, self._last_active = self._inside - 1, perf_counter()

    async def _hold(self, size: int) -> None:
        if not self._held:
            self._emptied.clear()
            asyncio.get_running_loop().call_soon(self._open_if_empty)
        self._held, self._held_bytes = self._held + 1, self._held_bytes + size
        await self._emptied.wait()

    def _open_if_empty(self) -> None:
        has_room = self._held < _MOST_HELD and self._held_bytes < self._max_bytes
        if has_room and perf_counter() - self._last_active < _PAUSE_SECONDS:
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS / 2, self._open_if_empty)
        else:
            self._busy_since, self._held, self._held_bytes = perf_counter(), 0, 0
            self._emptied.set()
