"""Writes the decision log beside the request path.

A file is one Zstandard frame, so that each record compresses against the earlier ones however slowly they come.
Every write ends a block, and a block holds whole records, so a file that is cut short reads up to its last write.
"""

import logging
import os
import time
from collections import deque
from compression import zstd
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from topslot.server.logs import log
from topslot.server.metrics import Metrics

_MAX_WAITING_BYTES = 64 << 20
_MAX_FILE_SECONDS = 3600
_RECORDS_A_WRITE = 64  # more makes fewer calls, but no longer fits the CPU's cache
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class _File:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"decisions-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}.jsonl.zst"
        self._file = os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), "wb", buffering=0)
        self._compressor = zstd.ZstdCompressor(options=_COMPRESSION)
        self._opened = time.monotonic()

    def is_done(self, max_bytes: int) -> bool:
        """Full, old, or no longer in the folder."""
        too_old = time.monotonic() - self._opened > _MAX_FILE_SECONDS
        return too_old or self._file.tell() >= max_bytes or not self._path.exists()

    def write(self, lines: bytes) -> None:
        """After a failure the file is closed, and holds what it held before."""
        start, block = self._file.tell(), self._compressor.compress(lines, zstd.ZstdCompressor.FLUSH_BLOCK)
        try:
            if self._file.write(block) < len(block):
                raise OSError("the disk is full")
        except OSError:
            with self._file:
                self._file.truncate(start)
            if not start:
                self._path.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        with suppress(OSError), self._file:  # the records are whole without the frame's end
            self._file.write(self._compressor.flush())


class DecisionLog:
    """`add` runs on the event loop and `flush` on another thread; each has its own byte count."""

    def __init__(self, folder: Path, max_file_bytes: int, metrics: Metrics) -> None:
        self._folder, self._max_file_bytes, self._metrics = folder, max_file_bytes, metrics
        self._waiting: deque[bytes] = deque()
        self._added = self._flushed = 0
        self._file: _File | None = None
        for result in ("written", "dropped", "failed"):  # Prometheus sees no increase in a series' first sample
            metrics.counts["decisions", result] = 0

    def add(self, record: bytes) -> None:
        if self._added - self._flushed > _MAX_WAITING_BYTES:
            self._metrics.counts["decisions", "dropped"] += 1
            return
        self._added += len(record)
        self._waiting.append(record)

    def flush(self) -> None:
        while True:
            if self._file and self._file.is_done(self._max_file_bytes):
                self._file.close()
                self._file = None
            if not self._waiting:
                return
            self._write([self._waiting.popleft() for _ in range(min(len(self._waiting), _RECORDS_A_WRITE))])

    def close(self) -> None:
        self.flush()
        if self._file:
            self._file.close()
            self._file = None

    def _write(self, records: list[bytes]) -> None:
        try:
            self._file = self._file or _File(self._folder)
            self._file.write(b"\n".join([*records, b""]))
        except OSError as error:
            self._file = None
            self._metrics.counts["decisions", "failed"] += len(records)
            log("decisions lost", logging.ERROR, count=len(records), reason=error)
        else:
            self._metrics.counts["decisions", "written"] += len(records)
        self._flushed += sum(map(len, records))
