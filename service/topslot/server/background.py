"""Work on other threads, which gives way to requests."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from topslot.server.logs import logger

PERIOD_SECONDS = 0.2
_NICENESS = 6  # lower, and verifying a version slows answers; higher, and it takes long on a busy core


def give_way() -> None:
    """Lower the calling thread's priority. Only Linux has one for each thread."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


@contextmanager
def repeating(job: Callable[[], None]) -> Iterator[None]:
    """Run a job now, then every little while, on its own thread."""
    stop = threading.Event()

    def run() -> None:
        give_way()
        while not stop.is_set():
            try:
                job()
            except Exception:
                logger.exception("background job failed")
            stop.wait(PERIOD_SECONDS)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
