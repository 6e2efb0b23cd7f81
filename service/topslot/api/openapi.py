"""The OpenAPI description of the scoring endpoints, from the very types that decode and encode them."""

from itertools import chain
from types import GenericAlias
from typing import Any

import msgspec

from topslot.api.requests import Id, request_types
from topslot.api.responses import Problem, RankResponse, ScoreResponse
from topslot.explanation import BASE, column_of
from topslot.settings import Settings
from topslot.versions.manifest import Manifest

_REFERENCE = "#/components/schemas/{name}"
_SUMMARIES = {
    "score": "The probability of a click in the top slot, for each candidate",
    "rank": "Order candidates by what they are expected to pay, and price the slots",
    "explain": "Split the logit of each candidate's pctr among its features",
}
_PROBLEMS = {
    "400": "The body is not JSON",
    "401": "The API key is absent or wrong",
    "413": "The body is too large",
    "415": "The Content-Encoding is not gzip or deflate",
    "422": "The body does not fit this model or these rules",
    "503": "Overloaded, or no model is loaded; see Retry-After",
}


def example(manifest: Manifest, endpoint: str) -> dict[str, Any]:
    """A request that works on this model. It leaves to the tables what they hold."""
    supplied = {name for table in manifest.encoder.tables for name in table.features}

    def values(context: bool, row: int) -> dict[str, Any]:
        found = {f.name: manifest.probe.columns[f.name][row] for f in manifest.encoder.features if f.context == context}
        return {name: value for name, value in found.items() if name not in supplied}

    candidates = [
        {"id": name, **({"bid": bid} if endpoint == "rank" else {}), "features": values(False, row)}
        for row, (name, bid) in enumerate([("a", 1.2), ("b", 0.8)])
    ]
    auction = {"request_id": "r1", "slots": 2, "reserve": 0.05} if endpoint == "rank" else {}
    return {**auction, "context": values(True, 0), "candidates": candidates}


def _explanations_type(manifest: Manifest | None) -> Any:
    """`Explanations`, with this model's keys spelled out."""
    names = [*manifest.outputs, BASE, *(column_of(f.name) for f in manifest.encoder.features)] if manifest else []

    def table(title: str, ids: Any, numbers: Any) -> Any:
        keys = [(f"key{index}", numbers, msgspec.field(name=name)) for index, name in enumerate(names)]
        return msgspec.defstruct(title, [("id", ids), *keys])

    row, columns = table("Explanation", Id, float), table("ExplanationColumns", list[Id], list[float])
    keys: list[Any] = [("model", str), ("scores", GenericAlias(list, row) | columns), ("unknown", list[Id], [])]
    return msgspec.defstruct("ExplainResponse", keys)


def describe(document: dict[str, Any], manifest: Manifest | None, settings: Settings) -> dict[str, Any]:
    """Add the scoring endpoints to FastAPI's description of the others."""
    requests = request_types(manifest.encoder.features if manifest else [], settings.max_candidates)
    bodies = {
        "score": (requests["score"], ScoreResponse),
        "rank": (requests["rank"], RankResponse),
        "explain": (requests["score"], _explanations_type(manifest)),
    }
    _, components = msgspec.json.schema_components([Problem, *chain(*bodies.values())], ref_template=_REFERENCE)

    def content(body: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": {"$ref": _REFERENCE.format(name=body.__name__)}, **more}}}

    problems = {status: {"description": text, **content(Problem)} for status, text in _PROBLEMS.items()}
    paths = {}
    for endpoint, (request, response) in bodies.items():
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
