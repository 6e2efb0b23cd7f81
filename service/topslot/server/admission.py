"""Which requests a worker takes on: by their key, and by how far behind it is."""

import asyncio
import hmac
from time import perf_counter

from topslot.server.refusals import Overloaded, Refusal

_ALWAYS_SERVED = 16  # a burst of this many is served however long it takes, so that a few slow requests shed nothing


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
