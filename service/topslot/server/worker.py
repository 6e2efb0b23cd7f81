"""One serving process. It gets its connections from the supervisor and speaks HTTP through uvicorn."""

import asyncio
import gc
import json
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import TypeAdapter

from topslot.server.app import App
from topslot.server.connection import Connection
from topslot.server.logs import logger, start_logging
from topslot.server.metrics import PUBLISH_SECONDS
from topslot.server.supervisor import CLOSED, READY
from topslot.settings import Settings

_BACKGROUND_NICENESS = 6


class Worker(uvicorn.Server):
    def __init__(self, app: App, settings: Settings, channel: socket.socket) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                loop="uvloop",
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=settings.keep_alive_seconds,
                timeout_lame_duck=settings.drain_seconds,
                timeout_graceful_shutdown=math.ceil(settings.read_timeout_seconds),
            )
        )
        self._channel, self._read_timeout = channel, settings.read_timeout_seconds
        self._opening: set[asyncio.Task[Any]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel, self._take_connections)
        self._tell(READY)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            too_old = time.monotonic() - self._read_timeout
            for connection in list(self.server_state.connections):
                if isinstance(connection, Connection) and connection.reading_since < too_old:
                    connection.transport.abort()
        return await super().on_tick(counter)

    def _take_connections(self) -> None:
        """All that are waiting: under overload a turn of the loop is long, and they must be answered too."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                message, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
            except BlockingIOError:
                return
            except ConnectionError:
                message, descriptors = b"", []
            if not message:  # the supervisor is gone
                loop.remove_reader(self._channel)
                self.should_exit = True
                return
            for descriptor in descriptors:
                task = loop.create_task(loop.connect_accepted_socket(self._connect, socket.socket(fileno=descriptor)))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)

    def _connect(self) -> Connection:
        connection = Connection(self.config, self.server_state, {})
        connection.on_close = lambda: self._tell(CLOSED)
        return connection

    def _tell(self, news: bytes) -> None:
        with suppress(ConnectionError, BlockingIOError):
            self._channel.send(news)


def _repeat(job: Callable[[], None], stop: threading.Event) -> threading.Thread:
    """Run a job every little while on its own thread, and once more at the end."""

    def run() -> None:
        if sys.platform == "linux":  # where this applies to one thread. Verifying a version then slows answers little.
            os.nice(_BACKGROUND_NICENESS)
        stopping = False
        while not stopping:
            stopping = stop.wait(PUBLISH_SECONDS)
            try:
                job()
            except Exception:
                logger.exception("background job failed")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def main() -> None:
    start_logging()
    orders = json.load(sys.stdin)
    settings = TypeAdapter(Settings).validate_python(orders["settings"])
    app = App(settings, Path(orders["metrics"]))
    app.follower.poll()
    gc.freeze()
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.0002)  # the background threads give way quickly
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again after draining
    stop = threading.Event()
    jobs = [app.follower.poll, app.tally.publish, *([app.decisions.flush] if app.decisions else [])]
    threads = [_repeat(job, stop) for job in jobs]
    Worker(app, settings, socket.socket(fileno=orders["channel"])).run()
    stop.set()
    for thread in threads:
        thread.join()
    if app.decisions:
        app.decisions.close()


if __name__ == "__main__":
    main()
