"""One HTTP connection: uvicorn's protocol, with one write an answer and no way round the timeouts."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_OFFER_OF_HTTP2 = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class _OneWrite:
    """A transport that sends a 200's head together with its body. Each write wakes the client, which is dear."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200"):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        if self._head:  # the answer to HEAD has no body
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    """Knows since when it has been waiting for the rest of a request, and reports its end."""

    reading_since = math.inf
    on_close: Callable[[], None]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._writer = _OneWrite(transport)
        self.transport = cast(asyncio.Transport, self._writer)
        self._start_idling()

    def _start_idling(self) -> None:
        """uvicorn does so only as it answers, which misses a silent client and one that was refused mid-body."""
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes) -> None:
        """Java's client offers HTTP/2 by default, and httptools drops the body of a request that does."""
        if self.reading_since == math.inf and data.find(b"h2c", 0, data.find(b"\r\n\r\n")) > 0:
            data = _OFFER_OF_HTTP2.sub(b"", data, 1)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._writer.flush()
        super().on_response_complete()

    def on_message_begin(self) -> None:
        self.reading_since = time.monotonic()
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self.reading_since = math.inf
        super().on_message_complete()
        if self.cycle.response_complete:
            self._start_idling()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.on_close()
