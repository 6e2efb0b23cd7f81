"""One HTTP connection: uvicorn's own protocol, with the limits that it has no options for.

Of uvicorn's internals it relies on `on_response_complete` alone. The rest are asyncio's and httptools' callbacks.
"""

import asyncio
import re
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 1 << 16
MAX_PIPELINED = 64

_OFFER_OF_HTTP2 = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)
_HEAD_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class _OneWrite:
    """A transport that sends a 200's head together with its body. Each write wakes the client, which is dear."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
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
    """Cuts off a client whose request is too slow or whose head is too long, and one that pipelines without end."""

    def __init__(self, *args: Any, read_seconds: float, idle_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_seconds, self._idle_seconds = read_seconds, idle_seconds
        self._cut_off_at = monotonic() + idle_seconds
        self._head_bytes = self._unanswered = 0
        self._in_request = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._writer = _OneWrite(transport)
        super().connection_made(cast(asyncio.Transport, self._writer))
        self._watch_the_time()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _watch_the_time(self) -> None:
        """One timer that looks now and then is cheaper than setting a new one for each request."""
        left = self._cut_off_at - monotonic()
        if left <= 0:
            self._writer.abort()
            return
        delay = min(left, self._read_seconds, self._idle_seconds)
        self._timer = asyncio.get_running_loop().call_later(delay, self._watch_the_time)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]  # asyncio gives bytes
        if not self._in_request and data.find(b"h2c", 0, data.find(b"\r\n\r\n")) > 0:
            data = _OFFER_OF_HTTP2.sub(b"", data, 1)  # Java's client makes it, and httptools then drops the body
        while data and not self._writer.is_closing():
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)  # a body's bytes, or the end of a request, set this back to 0
            super().data_received(piece)
            if self._head_bytes == MAX_HEAD_BYTES:
                self._writer.write(_HEAD_TOO_LARGE)
                self._writer.close()

    def on_message_begin(self) -> None:
        self._in_request, self._cut_off_at = True, monotonic() + self._read_seconds
        self._unanswered += 1
        if self._unanswered > MAX_PIPELINED:
            self._writer.abort()
            raise ConnectionAbortedError  # stops the parser
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request, self._cut_off_at, self._head_bytes = False, monotonic() + self._idle_seconds, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        self._writer.flush()
        super().on_response_complete()
