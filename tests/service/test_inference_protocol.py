"""The Open Inference Protocol, through Triton's own clients against a real process."""

import json
import queue
from collections import Counter

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, serialize_byte_tensor

from making import FIXTURES, decisions_in, eventually, serving
from topslot.api.tensors import from_bytes
from topslot.errors import RequestError

KEY = {"authorization": "Bearer sesame"}
VERSION = (FIXTURES / "models/current").read_text().strip()
SCORES = json.loads((FIXTURES / "scores.json").read_text())
FEATURES = {
    "words": np.array([["red", "shoes", ""]], object),
    "ad": np.array(["0", "4", "new"], object),
    "price": np.array([[1.0], [np.nan], [2.5]], np.float32),
}
BODY = {
    "context": {"words": ["red", "shoes"]},
    "candidates": {"id": ["a", "b", "c"], "features": {"ad": ["0", "4", "new"], "price": [1.0, None, 2.5]}},
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("decisions")


@pytest.fixture(scope="module")
def server(log):
    with serving(FIXTURES / "models", grpc_port=0, api_key="sesame\n", decision_log=log, max_candidates=5) as running:
        running.client.headers.update(KEY)
        yield running


class Client:
    def __init__(self, server, transport):
        self.module = tritonclient.grpc if transport == "grpc" else tritonclient.http
        port = server.events("listening")[0]["grpc_port" if transport == "grpc" else "port"]
        self.triton = self.module.InferenceServerClient(f"127.0.0.1:{port}")
        self._form = {"binary_data": False} if transport == "json" else {}

    def inputs(self, arrays):
        inputs = [self.module.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)) for name, a in arrays.items()]
        for tensor, array in zip(inputs, arrays.values(), strict=True):
            tensor.set_data_from_numpy(array, **self._form)
        return inputs

    def infer(self, arrays, wanted=(), model="topslot", headers=KEY, **options):
        outputs = [self.module.InferRequestedOutput(name, **self._form) for name in wanted] or None
        return self.triton.infer(model, self.inputs(arrays), outputs=outputs, headers=dict(headers), **options)


@pytest.fixture(params=["json", "binary", "grpc"])
def client(request, server):
    client = Client(server, request.param)
    with client.triton:
        yield client


def test_health_and_metadata(client):
    triton, as_json = client.triton, {"as_json": True} if client.module is tritonclient.grpc else {}
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("topslot", VERSION, headers=KEY) and not triton.is_model_ready("other", headers=KEY)
    assert triton.get_server_metadata(headers=KEY, **as_json)["extensions"] == ["binary_tensor_data"]
    model = triton.get_model_metadata("topslot", headers=KEY, **as_json)
    inputs = {tensor["name"]: (tensor["datatype"], len(tensor["shape"])) for tensor in model["inputs"]}
    assert inputs == {"ad": ("BYTES", 1), "price": ("FP64", 1), "words": ("BYTES", 2)}
    assert (model["versions"], [tensor["name"] for tensor in model["outputs"]]) == ([VERSION], ["pctr", "pcvr"])


def test_tritons_configuration(server):
    with Client(server, "json").triton as triton:
        inputs = triton.get_model_config("topslot", headers=KEY)["input"]
    assert {"name": "price", "data_type": "TYPE_FP64", "dims": [-1], "optional": True} in inputs


def test_scores_are_the_stored_ones(client):
    compression = "compression_algorithm" if client.module is tritonclient.grpc else "request_compression_algorithm"
    assert client.infer(FEATURES).as_numpy("pctr") == pytest.approx(SCORES, abs=1e-6)
    assert client.infer(FEATURES, ["pctr"], **{compression: "gzip"}).as_numpy("pctr") == pytest.approx(SCORES, abs=1e-6)
    first = {name: array[:1] for name, array in FEATURES.items()} | {"ad": np.array([0]), "unused": np.ones((1, 3))}
    assert client.infer(first, model_version=VERSION).as_numpy("pctr") == pytest.approx(SCORES[:1], abs=1e-6)


def test_with_bids_it_ranks_as_rank_does_and_is_logged(client, server, log, request):
    keys = {"id": ["a", "b", "c"], "bid": [9.0, 0.01, 20.0], "bid_type": ["", "cpc", "cpm"]}
    arrays = {name: np.array(values, float if name == "bid" else object) for name, values in keys.items()}
    found = client.infer(FEATURES | arrays, request_id=request.node.name, parameters={"slots": 2, "reserve": 0.05})
    body = BODY | {"candidates": BODY["candidates"] | keys | {"bid_type": [None, "cpc", "cpm"]}}
    first, second = server.post("/rank", json=body | {"slots": 2, "reserve": 0.05}).json()["ranked"]
    assert (first["id"], found.as_numpy("position").tolist()) == ("a", [1, 0, 2])
    assert found.as_numpy("price") == pytest.approx([first["price"], 0, second["price"]])
    (record,) = eventually(
        lambda: [d for d in decisions_in(*log.iterdir()) if d.response.request_id == request.node.name]
    )
    assert json.loads(record.request)["candidates"] == body["candidates"]


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (FEATURES, {"headers": {}}, "API key"),
        (FEATURES, {"model": "other"}, "named topslot"),
        (FEATURES, {"model_version": "1"}, "not being served"),
        (FEATURES, {"wanted": ["price"]}, "no output `price`"),
        (FEATURES | {"bid": np.ones(3)}, {"parameters": {"reserv": 1}}, "reserv"),
        (FEATURES | {"price": np.ones(2)}, {}, "`price` has 2 rows"),
        (FEATURES | {"price": np.ones((3, 2))}, {}, "one value a row"),
        (FEATURES | {"price": np.full(3, np.inf)}, {}, "infinity"),
        (FEATURES | {"price": FEATURES["ad"]}, {}, "features.price"),
        ({"ad": np.arange(6)}, {}, "6 candidates"),
    ],
)
def test_a_wrong_call_is_told_why(client, arrays, options, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(arrays, **options)


def test_a_refused_call_is_not_recorded(client, log, request):
    refused, answered = f"refused {request.node.name}", f"answered {request.node.name}"
    with pytest.raises(InferenceServerException, match="no output `propensity`"):
        client.infer(FEATURES | {"bid": np.ones(3)}, wanted=["propensity"], request_id=refused)
    client.infer(FEATURES, request_id=answered)

    def recorded():
        return [decision.response.request_id for decision in decisions_in(*log.iterdir())]

    eventually(lambda: answered in recorded())
    assert refused not in recorded()


@pytest.mark.parametrize(
    ("tensor", "binary"),
    [
        ({"shape": [2], "data": ["a"]}, b""),
        ({"shape": [-1], "data": []}, b""),
        ({"shape": [1, 2**40], "data": []}, b""),
        ({"shape": [1], "data": [{}]}, b""),
        ({"shape": [1], "datatype": "FP32", "parameters": {"binary_data_size": 8}}, bytes(8)),
        ({"shape": [1], "datatype": "FP8", "data": [1]}, b""),
        ({"shape": [1], "parameters": {"binary_data_size": 5}}, b"\x09\0\0\0a"),
        ({"shape": [1], "parameters": {"binary_data_size": 5}}, b"\x01\0\0\0\xff"),
        ({"shape": [1], "parameters": {"binary_data_size": 5}}, b"\x01\0\0\0a and more"),
    ],
)
def test_a_tensor_that_does_not_hold_what_it_says(server, tensor, binary):
    words = {"name": "words", "datatype": "BYTES", "shape": [1, 1], "data": ["red"]}
    text = json.dumps({"inputs": [words, {"name": "ad", "datatype": "BYTES"} | tensor]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    answer = server.post("/v2/models/topslot/infer", content=text + binary, headers=headers)
    assert (answer.status_code, list(answer.json())) == (400, ["error"])


@given(st.lists(st.text("aé\0\1", max_size=5) | st.just("a" * 256), min_size=1, max_size=4))
def test_many_texts_in_bytes_read_as_tritons_client_wrote_them(odd):
    texts = [f"ad{number}" for number in range(150)] + odd
    data = serialize_byte_tensor(np.array([text.encode() for text in texts], object)).item()
    assert from_bytes("ad", "BYTES", [len(texts)], data).values == texts
    with pytest.raises(RequestError):
        from_bytes("ad", "BYTES", [len(texts) + 1], data)


def test_calls_that_queue_inside_grpc_are_shed():
    with serving(FIXTURES / "models", grpc_port=0, max_wait_ms=1e-6) as server:
        client, answers = Client(server, "grpc"), queue.Queue()
        inputs = client.inputs(FEATURES)
        client.infer(FEATURES)
        for _ in range(300):
            client.triton.async_infer("topslot", inputs, lambda result, error: answers.put(error and error.status()))
        statuses = Counter(answers.get(timeout=30) for _ in range(300))
        assert statuses.keys() == {None, "StatusCode.UNAVAILABLE"}
        assert server.metric("topslot_shed_total") == statuses["StatusCode.UNAVAILABLE"]
        assert client.infer(FEATURES).as_numpy("pctr") == pytest.approx(SCORES, abs=1e-5)
