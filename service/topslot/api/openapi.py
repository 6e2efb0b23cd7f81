"""The OpenAPI description of /score and /rank, from the very types that decode and encode them."""

from typing import Any

import msgspec

from topslot.api.engine import ENDPOINTS
from topslot.api.requests import request_types
from topslot.api.responses import Problem, RankResponse, ScoreResponse
from topslot.versions.manifest import Manifest

_SUMMARIES = {
    "score": "The probability of a click in the top slot, for each candidate",
    "rank": "Order candidates by bid x pctr, and price the slots",
}
_PROBLEMS = {
    "400": "The body is not JSON",
    "401": "The API key is absent or wrong",
    "413": "The body is too large",
    "422": "The body does not fit this model or these rules",
    "503": "Overloaded, or no model is loaded; see Retry-After",
}


def example(manifest: Manifest, endpoint: str) -> dict[str, Any]:
    """A request that works on this model."""

    def values(context: bool, row: int) -> dict[str, Any]:
        return {f.name: manifest.probe.columns[f.name][row] for f in manifest.encoder.features if f.context == context}

    candidates = [
        {"id": name, **({"bid": bid} if endpoint == "rank" else {}), "features": values(False, row)}
        for row, (name, bid) in enumerate([("a", 1.2), ("b", 0.8)])
    ]
    auction = {"request_id": "r1", "slots": 2, "reserve": 0.05} if endpoint == "rank" else {}
    return {**auction, "context": values(True, 0), "candidates": candidates}


def describe(document: dict[str, Any], manifest: Manifest | None, max_candidates: int) -> dict[str, Any]:
    """Add the two scoring endpoints to FastAPI's description of the others."""
    features = manifest.encoder.features if manifest else []
    requests = request_types(features, max_candidates).values()
    (problem, *schemas), components = msgspec.json.schema_components(
        [Problem, *requests, ScoreResponse, RankResponse], ref_template="#/components/schemas/{name}"
    )

    def content(schema: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema, **more}}}

    problems = {status: {"description": text, **content(problem)} for status, text in _PROBLEMS.items()}
    paths = {}
    for endpoint, request, response in zip(ENDPOINTS, schemas[:2], schemas[2:], strict=True):
        sample = {"example": example(manifest, endpoint)} if manifest else {}
        paths[f"/{endpoint}"] = {
            "post": {
                "operationId": endpoint,
                "summary": _SUMMARIES[endpoint],
                "requestBody": {"required": True, **content(request, **sample)},
                "responses": {"200": {"description": "The answer", **content(response)}, **problems},
            }
        }
    document["paths"] = paths | document["paths"]
    document.setdefault("components", {}).setdefault("schemas", {}).update(components)
    return document
