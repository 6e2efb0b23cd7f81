"""One serving process: the application that uvicorn runs, and what starts and ends with it."""

import asyncio
import faulthandler
import gc
import multiprocessing
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from fastapi import FastAPI

from topslot.server.app import App
from topslot.server.background import repeating
from topslot.server.balance import Balancer
from topslot.server.dispatcher import Dispatcher
from topslot.server.logs import start_logging
from topslot.server.metrics import Metrics
from topslot.server.routes import status_routes
from topslot.settings import Settings

_STUCK_SECONDS = 12  # several times what the largest allowed request takes


def create_app(settings: Settings, metrics_folder: Path) -> App:
    start_logging()
    dispatcher, balancer = Dispatcher(settings, Metrics(metrics_folder)), Balancer(metrics_folder)
    routes = status_routes(settings, dispatcher, partial(_lifespan, settings, dispatcher, balancer))
    return App(settings, dispatcher, balancer, routes)


@asynccontextmanager
async def _lifespan(settings: Settings, dispatcher: Dispatcher, balancer: Balancer, _: FastAPI) -> AsyncIterator[None]:
    dispatcher.watcher.poll()
    async with AsyncExitStack() as stack:
        if dispatcher.decisions:
            stack.callback(dispatcher.decisions.close)
            stack.enter_context(repeating(dispatcher.decisions.flush))
        if settings.grpc_port is not None:
            from topslot.server.inference_grpc import serving_grpc  # it needs the `grpc` extra

            await stack.enter_async_context(serving_grpc(settings, dispatcher))
        gc.freeze()
        gc.set_threshold(50_000)
        sys.setswitchinterval(0.0002)  # the background threads give way quickly
        stack.enter_context(repeating(dispatcher.watcher.poll))
        stack.enter_context(repeating(dispatcher.metrics.publish))
        if settings.workers > 1:
            stack.enter_context(repeating(balancer.compare))
        stack.callback(asyncio.create_task(_heartbeat()).cancel)
        yield


async def _heartbeat() -> None:
    """End the process if its event loop sticks or its parent dies. uvicorn's health check sees neither."""
    parent = multiprocessing.parent_process()
    while parent is None or parent.is_alive():
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
        await asyncio.sleep(1)
    faulthandler.cancel_dump_traceback_later()
    signal.raise_signal(signal.SIGTERM)
