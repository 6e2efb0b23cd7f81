"""Reads HTTP bodies, within the size limit both as they arrive and as they inflate."""

import zlib

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from topslot.server.refusals import Overloaded, Refusal

type Headers = dict[bytes, bytes]

BUFFERED_BODIES = 8  # how many of the largest bodies a worker holds while they arrive
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class BodyReader:
    """Reads and inflates request bodies, within limits on one body and on all that are held."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._buffered = 0

    async def read(self, headers: Headers, receive: Receive) -> bytes:
        self._check_size(int(headers.get(b"content-length", 0)))
        chunks: list[bytes] = []
        size = 0
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(chunk := message.get("body", b""))
                size += len(chunk)
                self._buffered += len(chunk)
                self._check_size(size)
                if not message.get("more_body"):
                    return b"".join(chunks)
                if self._buffered > BUFFERED_BODIES * self._max_bytes:
                    raise Overloaded
        finally:
            self._buffered -= size

    def inflate(self, body: bytes, encoding: bytes) -> bytes:
        if (encoding := encoding.lower()) in (b"", b"identity"):
            return body
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            raise Refusal(415, "Content-Encoding must be gzip or deflate")
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            inflated = stream.decompress(body, self._max_bytes + 1)
        except zlib.error as error:
            raise Refusal(400, f"the body is not valid {encoding.decode()}: {error}") from None
        self._check_size(len(inflated))
        if not stream.eof or stream.unused_data:
            raise Refusal(400, f"the body is not one whole {encoding.decode()} stream")
        return inflated

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Refusal(413, f"the body is over the limit of {self._max_bytes} bytes")
