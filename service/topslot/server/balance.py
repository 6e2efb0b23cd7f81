"""Evens out the workers' load.

The kernel gives a new connection to whichever worker asks first, and a burst of them often lands on one or two. So a
worker that is clearly busier than another closes a connection with its next answer, and the client's new one most
likely goes to the idle worker.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

_STALE_SECONDS = 1
_RATIO, _MARGIN = 1.2, 0.05  # how much busier counts as clearly: less would make even workers trade connections


class Balancer:
    """Tells whether this worker is busier than another, and which connection to give up."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / f"{os.getpid()}.load"
        self._measured = time.monotonic(), time.process_time()
        self._last_client: object = None
        self.is_busier = False

    def compare(self) -> None:
        """Publish the share of a core that this worker has used since the last call, and read the others'."""
        (then, used_then), (now, used) = self._measured, (time.monotonic(), time.process_time())
        self._measured, load = (now, used), (used - used_then) / (now - then)
        loads = [load]
        with suppress(FileNotFoundError):  # the metrics make the folder again
            self._file.write_text(str(load))
        for file in self._file.parent.glob("*.load"):
            with suppress(FileNotFoundError, ValueError):  # it is being written
                if time.time() - file.stat().st_mtime < _STALE_SECONDS:
                    loads.append(float(file.read_text()))
        self._last_client, self.is_busier = None, load > _RATIO * min(loads) + _MARGIN

    def lets_go(self, client: object) -> bool:
        """Whether a busier worker should close this client's connection: one a period, and never its only one."""
        self._last_client = self._last_client or client
        self.is_busier = client == self._last_client
        return not self.is_busier
