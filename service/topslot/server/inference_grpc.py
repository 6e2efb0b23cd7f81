"""The Open Inference Protocol over gRPC, on the worker's own event loop."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any

import grpc
from open_inference.grpc import protocol

from topslot.api import inference
from topslot.api.limits import check_shapes
from topslot.api.tensors import Tensor, datatype_of, from_bytes, from_values, to_bytes
from topslot.errors import RequestError
from topslot.server.admission import HiddenQueue, check_key
from topslot.server.bodies import BUFFERED_BODIES
from topslot.server.dispatcher import Dispatcher
from topslot.server.refusals import refusal_for
from topslot.settings import Settings, api_key

_SERVICE = protocol.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
_NEED_NO_KEY = {"ServerLive", "ServerReady"}
_LONGEST_DETAIL = 500  # it travels in a header, and may quote the request


@asynccontextmanager
async def serving_grpc(settings: Settings, dispatcher: Dispatcher) -> AsyncIterator[None]:
    options = {
        "grpc.so_reuseport": 1,
        "grpc.max_receive_message_length": settings.max_body_bytes,
        "grpc.max_connection_age_ms": 1000 * settings.connection_age_seconds,
        "grpc.max_connection_idle_ms": 1000 * settings.keep_alive_seconds,
    }
    server = grpc.aio.server(options=[(name, min(value, 2**31 - 1)) for name, value in options.items()])
    server.add_registered_method_handlers(_SERVICE.full_name, _Service(settings, dispatcher).handlers())
    server.add_insecure_port(
        f"[{settings.host}]:{settings.grpc_port}" if ":" in settings.host else f"{settings.host}:{settings.grpc_port}"
    )
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=1)


class _Service:
    def __init__(self, settings: Settings, dispatcher: Dispatcher) -> None:
        self._settings, self._dispatcher, self._watcher, self._key = settings, dispatcher, dispatcher.watcher, api_key()
        self._queue = HiddenQueue(settings.max_wait_ms, BUFFERED_BODIES * settings.max_body_bytes)

    def handlers(self) -> dict[str, Any]:
        methods = {
            "ServerLive": self._server_live,
            "ServerReady": self._server_ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._infer,
        }
        return {name: self._handler(name, method) for name, method in methods.items()}

    def _handler(self, name: str, method: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
        """A method returns its response's fields. This adds the key, the metrics and gRPC's status codes."""
        request_type, response_type = getattr(protocol, f"{name}Request"), getattr(protocol, f"{name}Response")
        endpoint = "grpc" if name == "ModelInfer" else "other"

        async def handle(request: Any, context: Any) -> Any:
            started = perf_counter()
            try:
                if self._key and name not in _NEED_NO_KEY:
                    metadata = dict(context.invocation_metadata())
                    check_key(self._key, *(metadata.get(key, "").encode() for key in ("authorization", "x-api-key")))
                response = response_type(**await method(request))
            except Exception as error:
                refusal = refusal_for(error)
                self._dispatcher.count_refusal(endpoint, refusal)
                await context.abort(
                    _CODES.get(refusal.status, grpc.StatusCode.INVALID_ARGUMENT), refusal.detail[:_LONGEST_DETAIL]
                )
            if endpoint == "grpc":
                self._dispatcher.count_answer(endpoint, started)
            return response

        return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString, response_type.SerializeToString)

    async def _server_live(self, _: Any) -> dict[str, Any]:
        return {"live": True}

    async def _server_ready(self, _: Any) -> dict[str, Any]:
        return {"ready": self._watcher.arms is not None}

    async def _server_metadata(self, _: Any) -> dict[str, Any]:
        return inference.server_metadata()

    async def _model_ready(self, request: Any) -> dict[str, Any]:
        arms = self._watcher.arms
        return {"ready": bool(arms and request.name == inference.MODEL and request.version in ("", *arms.engines))}

    async def _model_metadata(self, request: Any) -> dict[str, Any]:
        arms = self._watcher.ready()
        return inference.model_metadata(arms.named(request.name, request.version).scorer.manifest, list(arms.engines))

    async def _infer(self, request: Any) -> dict[str, Any]:
        async with self._queue.passing(size := request.ByteSize()):
            self._dispatcher.admission.take_turn()
            return await self._answer(request, size)

    async def _answer(self, request: Any, size: int) -> dict[str, Any]:
        parameters = {name: value for name, one in request.parameters.items() for _, value in one.ListFields()}
        tensors, wanted = list(_tensors(request, self._settings)), [output.name for output in request.outputs]
        model, version = request.model_name, request.model_version
        head, outputs = await self._dispatcher.infer(model, version, tensors, parameters, request.id, wanted, size)
        return head | {
            "parameters": {name: {"bool_param": value} for name, value in head["parameters"].items()},
            "outputs": [{"name": name, "datatype": datatype_of(v), "shape": [len(v)]} for name, v in outputs.items()],
            "raw_output_contents": list(map(to_bytes, outputs.values())),
        }


def _tensors(request: Any, settings: Settings) -> Iterator[Tensor]:
    inputs, raw = request.inputs[:], request.raw_input_contents
    check_shapes(shapes := [one.shape[:] for one in inputs], settings)
    if raw and len(raw) != len(inputs):
        raise RequestError(f"there are {len(inputs)} inputs, but {len(raw)} raw_input_contents")
    for index, (one, shape) in enumerate(zip(inputs, shapes, strict=True)):
        if raw:
            yield from_bytes(one.name, one.datatype, shape, raw[index])
        else:
            filled = one.contents.ListFields()  # one field for each kind of datatype
            yield from_values(one.name, one.datatype, shape, filled[0][1][: math.prod(shape) + 1] if filled else [])
