"""The FastAPI routes that say how the service is: health, the model, metrics and the API's docs."""

import asyncio
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import StatelessLifespan

from topslot.api.openapi import describe
from topslot.server.background import PERIOD_SECONDS
from topslot.server.dispatcher import Dispatcher
from topslot.server.inference_http import metadata_routes
from topslot.server.refusals import NOT_READY, Refusal
from topslot.settings import Settings, api_key

OPEN_PATHS = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
"""Those that need no key."""


@dataclass
class Health:
    """The answer of /healthz."""

    status: str


@dataclass
class Readiness:
    """The answer of /readyz, with the version that is served."""

    status: str
    model: str


def status_routes(settings: Settings, dispatcher: Dispatcher, lifespan: StatelessLifespan[FastAPI]) -> FastAPI:
    app = FastAPI(
        title="topslot",
        version=version("topslot"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # a redirect would lose a proxy's path prefix
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(metadata_routes(dispatcher.watcher), include_in_schema=False)
    watcher = dispatcher.watcher
    not_ready: dict[int | str, dict[str, Any]] = {503: {"description": NOT_READY}}

    @app.get("/healthz", summary="The process is alive")
    async def health() -> Health:
        return Health("alive")

    @app.get("/readyz", summary="A verified model is loaded", responses=not_ready)
    async def readiness() -> Readiness:
        return Readiness("ready", watcher.ready().current.version)

    @app.get("/model", summary="The current version", responses=not_ready, response_model=None)
    async def model() -> dict[str, Any]:
        arms = watcher.ready()
        return arms.current.scorer.manifest.summary() | {"split": msgspec.to_builtins(arms.trial and arms.trial[0])}

    @app.get("/metrics", summary="Prometheus metrics, summed over workers", response_class=Response)
    async def metrics() -> Response:
        await asyncio.sleep(1.5 * PERIOD_SECONDS)  # by then every worker has published its earlier answers
        return Response(await asyncio.to_thread(dispatcher.metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(openapi_url="openapi.json", title=app.title)  # relative, so any prefix works

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return refusal.as_response(request.scope["path"])

    @app.exception_handler(HTTPException)
    async def refuse_unknown_route(request: Request, error: HTTPException) -> Response:
        dispatcher.count_refusal("other", refusal := Refusal(error.status_code, error.detail, error.headers))
        return await refuse(request, refusal)

    def openapi() -> dict[str, Any]:
        document = get_openapi(title=app.title, version=app.version, routes=app.routes, servers=[{"url": "."}])
        document = describe(document, watcher.arms.current.scorer.manifest if watcher.arms else None, settings)
        if api_key():
            document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"key": []}]
            for path in OPEN_PATHS & document["paths"].keys():
                document["paths"][path]["get"]["security"] = []
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app
