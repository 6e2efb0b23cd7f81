"""The Open Inference Protocol over HTTP, with Triton's extension for binary tensors."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter
from msgspec import Meta, Struct
from pydantic_core import from_json

from topslot.api import inference
from topslot.api.limits import check_json_size, check_shapes
from topslot.api.tensors import Tensor, datatype_of, from_bytes, from_values, to_bytes
from topslot.errors import RequestError
from topslot.server.bodies import Headers
from topslot.server.dispatcher import Dispatcher
from topslot.server.refusals import Refusal
from topslot.server.watcher import ModelWatcher
from topslot.settings import Settings

_JSON_LENGTH = b"inference-header-content-length"


class _InputParameters(Struct):
    binary_data_size: Annotated[int, Meta(ge=0)] | None = None


class _Input(Struct):
    name: str
    shape: list[int]
    datatype: str
    parameters: _InputParameters | None = None
    data: list[Any] | None = None


class _Output(Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Request(Struct):
    inputs: list[_Input]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[_Output] | None = None


def metadata_routes(watcher: ModelWatcher) -> APIRouter:
    router = APIRouter(prefix="/v2")

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return inference.server_metadata()

    @router.get("/health/live")
    async def live() -> dict[str, Any]:
        return {"live": True}

    @router.get("/health/ready")
    async def ready() -> dict[str, Any]:
        return {"ready": bool(watcher.ready())}

    @router.get("/models/{name}/ready")
    @router.get("/models/{name}/versions/{version}/ready")
    async def model_ready(name: str, version: str | None = None) -> dict[str, Any]:
        return {"name": name, "ready": bool(watcher.ready().named(name, version))}

    @router.get("/models/{name}")
    @router.get("/models/{name}/versions/{version}")
    async def model_metadata(name: str, version: str | None = None) -> dict[str, Any]:
        arms = watcher.ready()
        return inference.model_metadata(arms.named(name, version).scorer.manifest, list(arms.engines))

    @router.get("/models/{name}/config")
    @router.get("/models/{name}/versions/{version}/config")
    async def model_config(name: str, version: str | None = None) -> dict[str, Any]:
        return inference.model_config(watcher.ready().named(name, version).scorer.manifest)

    return router


async def infer(
    settings: Settings, dispatcher: Dispatcher, name: str, version: str | None, headers: Headers, body: bytes
) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """The answer's body and headers."""
    request, binary = _read(headers, body, settings)
    parameters = request.parameters or {}
    check_shapes([tensor.shape for tensor in request.inputs], settings)
    tensors = list(_tensors(request.inputs, binary))
    as_binary = {output.name: (output.parameters or {}).get("binary_data") for output in request.outputs or []}
    answer = await dispatcher.infer(name, version, tensors, parameters, request.id, list(as_binary), len(body))
    outputs, blobs = [], []
    for output, values in answer.outputs.items():
        tensor: dict[str, Any] = {"name": output, "datatype": datatype_of(values), "shape": [len(values)]}
        if parameters.get("binary_data_output") if as_binary.get(output) is None else as_binary[output]:
            blobs.append(to_bytes(values))
            outputs.append(tensor | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            outputs.append(tensor | {"data": values.tolist()})
    text = msgspec.json.encode(answer.head | {"outputs": outputs})
    if not blobs:
        return text, [(b"content-type", b"application/json")]
    return b"".join([text, *blobs]), [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))]


def _read(headers: Headers, body: bytes, settings: Settings) -> tuple[_Request, bytes]:
    """The JSON part, and the binary tensors that follow it."""
    length = headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not length.isdigit() or len(length) > 20 or int(length) > len(body):
        raise RequestError("Inference-Header-Content-Length must be the length of the JSON that opens the body")
    text, binary = body[: int(length)], body[int(length) :]
    check_json_size(text, settings)
    try:
        document = from_json(text, allow_inf_nan=True, cache_strings=False)  # clients write a missing number as NaN
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None
    return msgspec.convert(document, _Request), binary


def _tensors(inputs: list[_Input], binary: bytes) -> Iterator[Tensor]:
    start = 0
    for one in inputs:
        if one.parameters and one.parameters.binary_data_size is not None:
            yield from_bytes(one.name, one.datatype, one.shape, binary[start : start + one.parameters.binary_data_size])
            start += one.parameters.binary_data_size
        else:
            yield from_values(one.name, one.datatype, one.shape, one.data or [])
    if start != len(binary):
        raise RequestError(f"the inputs' binary_data_size adds up to {start}, but {len(binary)} bytes follow the JSON")
