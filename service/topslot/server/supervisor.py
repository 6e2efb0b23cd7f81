"""The parent process: it owns the port, deals connections to the workers and replaces dead ones.

Left to the kernel, kept-alive connections pile up on one worker. Here each new one goes to the
worker that has the fewest.
"""

import json
import logging
import math
import os
import resource
import select
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from topslot.errors import ConfigError, TopslotError
from topslot.server.logs import log, start_logging
from topslot.settings import Settings, api_key
from topslot.versions.store import ModelStore

READY, CLOSED = b"r", b"c"
_TICK_SECONDS = 0.1
_SHARED_MEMORY = Path("/dev/shm")  # writable even in a container with a read-only file system


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    ready: bool = False
    connections: int = 0


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, metrics_folder: str) -> None:
        self._settings, self._listener, self._metrics_folder = settings, listener, metrics_folder
        self._selector = selectors.DefaultSelector()
        self._children: list[_Child] = []
        self._accepting = self._started = self._stopping = False
        self._closing_time = math.inf

    def run(self) -> None:
        for _ in range(self._settings.workers):
            self._spawn()
        for name in (signal.SIGTERM, signal.SIGINT):
            signal.signal(name, lambda *_: self._stop())
        while self._children:
            self._watch_port()
            for key, _ in self._selector.select(_TICK_SECONDS):
                if key.data:
                    self._hear(key.data)
                else:
                    self._deal()
        log("stopped")

    def _stop(self) -> None:
        """Workers go on answering while they drain, with `Connection: close`."""
        if not self._stopping:
            self._stopping, self._closing_time = (
                True,
                time.monotonic() + self._settings.drain_seconds - 2 * _TICK_SECONDS,
            )
            log("draining")
        for child in self._children:
            child.process.terminate()

    def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "topslot.server.worker"],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
        )
        assert process.stdin
        with theirs, process.stdin:
            orders = {"settings": asdict(self._settings), "channel": theirs.fileno(), "metrics": self._metrics_folder}
            process.stdin.write(json.dumps(orders, default=str).encode())
        ours.setblocking(False)
        self._children.append(child := _Child(process, ours))
        self._selector.register(ours, selectors.EVENT_READ, child)

    def _hear(self, child: _Child) -> None:
        news = b""
        with suppress(ConnectionError):
            news = child.channel.recv(4096)
        child.ready |= READY in news
        if READY in news and self._stopping:  # it was starting when the signal came
            child.process.terminate()
        child.connections -= news.count(CLOSED)
        if not news:
            self._replace(child)
        ready = [child.ready for child in self._children]
        if not self._started and ready and all(ready):
            self._started = True
            host, port = self._listener.getsockname()[:2]
            log("listening", host=host, port=port, workers=len(ready))

    def _watch_port(self) -> None:
        """Until a worker is ready, connections wait in the backlog. Just before a drain ends, the port closes."""
        closing = time.monotonic() > self._closing_time
        accepting = self._started and not closing and any(child.ready for child in self._children)
        if accepting and not self._accepting:
            self._selector.register(self._listener, selectors.EVENT_READ)
        elif self._accepting and not accepting:
            self._selector.unregister(self._listener)
        self._accepting = accepting
        if closing:
            self._listener.close()

    def _replace(self, child: _Child) -> None:
        self._selector.unregister(child.channel)
        child.channel.close()
        self._children.remove(child)
        status = child.process.wait()
        if self._stopping:
            return
        if not self._started:
            self._stop()
            raise TopslotError(f"a worker ended with status {status} before it could serve")
        log("worker died", logging.ERROR, worker=child.process.pid, status=status)
        if not child.ready:
            time.sleep(0.2)  # it failed while starting, and may again
        self._spawn()

    def _deal(self) -> None:
        """While every worker is far behind, connections stay in the backlog."""
        ready = sorted((child for child in self._children if child.ready), key=lambda child: child.connections)
        _, free, _ = select.select([], [child.channel for child in ready], [], _TICK_SECONDS)
        for child in [child for child in ready if child.channel in free][:1]:
            with suppress(OSError), self._listener.accept()[0] as connection:  # either end may just have gone
                socket.send_fds(child.channel, [b"."], [connection.fileno()])
                child.connections += 1


def serve(settings: Settings) -> None:
    api_key()
    store = ModelStore(settings.models)
    store.versions()
    if settings.shadow:
        store.folder(settings.shadow)
    if settings.decision_log:
        settings.decision_log.mkdir(parents=True, exist_ok=True)
    try:
        family, _, _, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from error
    listener.setblocking(False)
    with suppress(ValueError):  # overload comes as many connections, and each needs its 503
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    start_logging()
    if store.current() is None:
        log("waiting for a version to be promoted", logging.WARNING, models=settings.models)
    scratch = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
    with listener, tempfile.TemporaryDirectory(prefix="topslot-metrics-", dir=scratch) as metrics_folder:
        Supervisor(settings, listener, metrics_folder).run()
