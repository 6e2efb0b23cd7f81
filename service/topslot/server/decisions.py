"""The decision log: one JSON line for each answer of /rank, written beside the request path.

A line holds the request and the response as they crossed the wire, and every candidate's pctr.
"""

import logging
import os
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from topslot.server.logs import log
from topslot.server.metrics import Tally
from topslot.types import Floats

FORMAT = 1
MARK = b'{"topslot_decision":'
_LINE = MARK + b'%d,"time":%.3f,"request":%b,"pctr":%b,"response":%b}\n'
_MAX_WAITING_BYTES = 64 << 20
_MAX_FILE_SECONDS = 3600


class DecisionLog:
    """`add` runs on the event loop and `flush` on another thread; each has its own byte count."""

    def __init__(self, folder: Path, max_file_bytes: int, tally: Tally) -> None:
        self._folder, self._max_file_bytes, self._tally = folder, max_file_bytes, tally
        self._waiting: deque[bytes] = deque()
        self._added = self._flushed = 0
        self._file: BinaryIO | None = None
        self._opened = 0.0
        for result in ("written", "dropped", "failed"):  # Prometheus sees no increase in a series' first sample
            tally.counts["decisions", result] = 0

    def add(self, request: bytes, pctr: Floats, response: bytes) -> None:
        if self._added - self._flushed > _MAX_WAITING_BYTES:
            self._tally.counts["decisions", "dropped"] += 1
            return
        if b"\n" in request or b"\r" in request:  # JSON allows them only as white space
            request = request.translate(None, b"\r\n")
        line = _LINE % (FORMAT, time.time(), request, msgspec.json.encode(pctr.tolist()), response)
        self._added += len(line)
        self._waiting.append(line)

    def flush(self) -> None:
        while self._waiting:
            lines = [self._waiting.popleft() for _ in range(min(len(self._waiting), 256))]
            size = sum(map(len, lines))
            try:
                self._write(lines, size)
            except OSError as error:
                self._tally.counts["decisions", "failed"] += len(lines)
                log("decisions lost", logging.ERROR, count=len(lines), reason=error)
            else:
                self._tally.counts["decisions", "written"] += len(lines)
            self._flushed += size

    def _write(self, lines: list[bytes], size: int) -> None:
        file = self._current_file()
        start = file.tell()
        if os.writev(file.fileno(), lines) < size:
            file.truncate(file.seek(start))  # leave whole records only
            raise OSError("the disk is full")

    def _current_file(self) -> BinaryIO:
        if self._file and (
            self._file.tell() >= self._max_file_bytes or time.monotonic() - self._opened > _MAX_FILE_SECONDS
        ):
            self._file.close()
            self._file = None
        if self._file is None:
            path = self._folder / f"decisions-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}.jsonl"
            self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "wb", buffering=0)
            self._opened = time.monotonic()
        return self._file
