"""The FastAPI routes that say how the service is: health, the model, metrics and the API's docs."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from fastapi.openapi.utils import get_openapi
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from topslot.api.openapi import describe
from topslot.server.follower import Follower
from topslot.server.metrics import PUBLISH_SECONDS, Tally
from topslot.settings import Settings, api_key
from topslot.versions.manifest import Manifest

NOT_READY = "no verified model is loaded"


def status_routes(settings: Settings, follower: Follower, tally: Tally) -> FastAPI:
    app = FastAPI(title="topslot", version=version("topslot"), redoc_url=None)
    not_ready: dict[int | str, dict[str, Any]] = {503: {"description": NOT_READY}}

    def manifest() -> Manifest:
        if follower.engine is None:
            raise HTTPException(503, NOT_READY, {"retry-after": "1"})
        return follower.engine.scorer.manifest

    @app.get("/healthz", summary="The process is alive")
    async def healthz() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz", summary="A verified model is loaded", responses=not_ready)
    async def readyz() -> dict[str, str]:
        return {"status": "ready", "model": manifest().version}

    @app.get("/model", summary="The version being served", responses=not_ready)
    async def model() -> dict[str, Any]:
        return manifest().summary()

    @app.get("/metrics", summary="Prometheus metrics, summed over workers", response_class=Response)
    async def metrics() -> Response:
        await asyncio.sleep(1.5 * PUBLISH_SECONDS)  # by then every worker has published its earlier answers
        return Response(await asyncio.to_thread(tally.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def openapi() -> dict[str, Any]:
        document = get_openapi(title=app.title, version=app.version, routes=app.routes)
        document = describe(document, manifest() if follower.engine else None, settings.max_candidates)
        if api_key():
            document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"key": []}]
            for path in ("/healthz", "/readyz"):
                document["paths"][path]["get"]["security"] = []
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app
