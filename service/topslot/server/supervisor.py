"""The parent process. It opens the ports, and leaves the workers to uvicorn, which replaces dead and hung ones."""

import asyncio
import logging
import math
import multiprocessing
import os
import resource
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import uvicorn
from uvicorn.supervisors import Multiprocess

from topslot.errors import ConfigError, TopslotError
from topslot.server.connection import Connection
from topslot.server.logs import log, start_logging
from topslot.settings import Settings, api_key
from topslot.versions.store import ModelStore

_BACKLOG = 4096
_HEALTH_CHECK_SECONDS = 8  # a worker that is silent for this long is replaced; less would kill one that is only starved
_WORKER_VARIABLES = {  # glibc then reuses a request's arrays, where it would hand them back and fault them in again
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
_SHARED_MEMORY = Path("/dev/shm")  # writable even in a container with a read-only file system


def serve(settings: Settings) -> None:
    _check(settings)
    with suppress(ValueError):  # overload comes as many connections, and each needs its 503
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ.update(_WORKER_VARIABLES | dict(os.environ) | {"OPENBLAS_NUM_THREADS": "1"})
    with ExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port))
        settings = replace(settings, port=listener.getsockname()[1])
        if settings.grpc_port is not None:
            with listen(settings.host, settings.grpc_port) as free:  # the workers then share it through SO_REUSEPORT
                settings = replace(settings, grpc_port=free.getsockname()[1])
        scratch = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
        metrics_folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="topslot-metrics-", dir=scratch)))
        workers = Multiprocess(_uvicorn_config(settings, metrics_folder), [listener])
        start_logging()
        if ModelStore(settings.models).current() is None:
            log("waiting for a version to be promoted", logging.WARNING, models=settings.models)
        course = settings, listener, metrics_folder, workers.should_exit
        threading.Thread(target=_see_through, args=course, daemon=True).start()
        workers.run()
    if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in workers.processes):
        raise TopslotError("a worker failed before it could serve: the log above says why")
    log("stopped")


def _check(settings: Settings) -> None:
    """Find mistakes now, with one message, and not in every worker."""
    api_key()
    store = ModelStore(settings.models)
    store.versions()
    if settings.shadow:
        store.folder(settings.shadow)
    if settings.decision_log:
        settings.decision_log.mkdir(parents=True, exist_ok=True)
    if settings.grpc_port is not None:
        import_module("open_inference.grpc.service")


def listen(host: str, port: int) -> socket.socket:
    """On `::`, IPv4 is accepted too."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from error


def _start_worker(settings: Settings, metrics_folder: Path) -> Any:
    from topslot.server.worker import create_app  # only workers load ONNX Runtime

    return create_app(settings, metrics_folder)


def _uvicorn_config(settings: Settings, metrics_folder: Path) -> uvicorn.Config:
    connection = partial(
        Connection, read_seconds=settings.read_timeout_seconds, idle_seconds=settings.keep_alive_seconds
    )
    return uvicorn.Config(
        partial(_start_worker, settings, metrics_folder),
        factory=True,
        interface="asgi3",
        workers=settings.workers,
        loop="topslot.server.loop:Loop",
        http=cast(type[asyncio.Protocol], connection),
        ws="none",
        lifespan="on",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_connection_max_age=settings.connection_age_seconds,
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=math.ceil(settings.read_timeout_seconds),
        timeout_worker_healthcheck=_HEALTH_CHECK_SECONDS,
    )


def _see_through(settings: Settings, listener: socket.socket, metrics_folder: Path, stopping: threading.Event) -> None:
    """Say when every worker has reported. At the end, kill any that outstays the drain: uvicorn would wait."""
    while not stopping.wait(0.02):
        if len(list(metrics_folder.glob("*.json"))) >= settings.workers:
            ports = {"port": settings.port} | ({"grpc_port": settings.grpc_port} if settings.grpc_port else {})
            log("listening", host=listener.getsockname()[0], workers=settings.workers, **ports)
            break
    stopping.wait()
    listener.close()  # or connections would queue here after the workers have closed theirs
    log("draining")
    time.sleep(settings.drain_seconds + settings.read_timeout_seconds + 2)
    for worker in multiprocessing.active_children():
        log("worker killed", logging.ERROR, worker=worker.pid)
        worker.kill()
