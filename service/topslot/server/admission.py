"""Which requests a worker takes on: by their size, and by how far behind it is."""

import asyncio
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from topslot.settings import Settings

_ALWAYS_SERVED = 16
_BUFFERED_BODIES = 8


class Refusal(Exception):  # noqa: N818
    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


class Overloaded(Refusal):
    def __init__(self) -> None:
        super().__init__(503, "overloaded: retry shortly, or on another replica")


class Admission:
    """Scoring runs on the event loop, so the queue is whatever one turn of the loop finds ready.

    A turn may work for `max_wait_ms`; requests that it has not reached by then are shed.
    """

    def __init__(self, settings: Settings) -> None:
        self._max_bytes = settings.max_body_bytes
        self._max_wait = settings.max_wait_ms / 1000
        self._served = self._buffered = 0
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

    async def read_body(self, scope: Scope, receive: Receive) -> bytes:
        for name, value in scope["headers"]:
            if name == b"content-length":
                self._check_size(int(value))
        chunks: list[bytes] = []
        size = 0
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                self._buffered += len(chunks[-1])
                self._check_size(size)
                if not message.get("more_body"):
                    return b"".join(chunks)
                if self._buffered > _BUFFERED_BODIES * self._max_bytes:
                    raise Overloaded
        finally:
            self._buffered -= size

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Refusal(413, f"the body is over the limit of {self._max_bytes} bytes")
