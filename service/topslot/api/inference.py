"""The Open Inference Protocol's meaning here: tensors become a body of /score or /rank, and its answer tensors."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
import numpy as np

from topslot.api.requests import AUCTION_KEYS, BID_KEYS
from topslot.api.responses import Decided
from topslot.api.tensors import BYTES, Tensor
from topslot.errors import RequestError
from topslot.features.schema import Feature
from topslot.types import Arrays
from topslot.versions.manifest import Manifest

MODEL = "topslot"

_CANDIDATE_KEYS = {"id", "bid", *BID_KEYS} - {"advertiser"}  # the auction finds the advertiser among the features
_CLIENTS_OWN_PARAMETERS = {"binary_data_output", "content_type", "headers", "priority", "timeout"}
_DATATYPES = {"id": BYTES, "bag": BYTES, "number": "FP64", "vector": "FP32"}


class Inferred(NamedTuple):
    """An answer, for a transport to write."""

    head: dict[str, Any]
    outputs: Arrays


def _has_several_values(feature: Feature) -> bool:
    return feature.kind == "list" or feature.form == "vector"


def server_metadata() -> dict[str, Any]:
    return {"name": MODEL, "version": version("topslot"), "extensions": ["binary_tensor_data"]}


def model_metadata(manifest: Manifest, versions: list[str]) -> dict[str, Any]:
    """The inputs and outputs of a call that only scores."""

    def shape(feature: Feature) -> list[int]:
        return [-1, feature.width or -1] if _has_several_values(feature) else [-1]

    inputs = [{"name": f.name, "datatype": _DATATYPES[f.form], "shape": shape(f)} for f in manifest.encoder.features]
    outputs = [{"name": name, "datatype": "FP32", "shape": [-1]} for name in manifest.outputs]
    if manifest.encoder.candidate_tables:
        outputs.append({"name": "unknown", "datatype": "BOOL", "shape": [-1]})
    return {"name": MODEL, "versions": versions, "platform": "onnx_onnxv1", "inputs": inputs, "outputs": outputs}


def model_config(manifest: Manifest) -> dict[str, Any]:
    """The same as Triton describes a model. Many of its clients read this first."""
    metadata = model_metadata(manifest, [])

    def described(tensor: dict[str, Any]) -> dict[str, Any]:
        datatype = "STRING" if tensor["datatype"] == BYTES else tensor["datatype"]
        return {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": tensor["shape"]}

    features = zip(metadata["inputs"], manifest.encoder.features, strict=True)
    inputs = [described(tensor) | {"optional": feature.optional} for tensor, feature in features]
    return {"name": MODEL, "max_batch_size": 0, "input": inputs, "output": list(map(described, metadata["outputs"]))}


def as_request(
    tensors: list[Tensor], parameters: Mapping[str, Any], request_id: str | None, features: Mapping[str, Feature]
) -> tuple[str, dict[str, Any]]:
    """The endpoint, and its body in the column form. Without an input `id`, candidates are numbered from 0."""
    rows = {tensor.name: _rows(tensor, features.get(tensor.name)) for tensor in tensors}
    if len(rows) < len(tensors):
        raise RequestError(f"input `{Counter(tensor.name for tensor in tensors).most_common(1)[0][0]}` is repeated")
    size = next((len(values) for values in rows.values() if len(values) != 1), 1)
    context: dict[str, Any] = {}
    candidates: dict[str, Any] = {"id": list(range(size)), "features": {}}
    for name, values in rows.items():
        if len(values) not in (1, size):
            raise RequestError(f"input `{name}` has {len(values)} rows: give 1 for all candidates, or {size}")
        if name == "bid" or (name in _CANDIDATE_KEYS and name not in features):
            candidates[name] = [None if value == "" else value for value in values] * (size if len(values) == 1 else 1)
            if name not in features:
                continue
        if len(values) == size and (size != 1 or (name in features and not features[name].context)):
            candidates["features"][name] = values
        else:
            context[name] = values[0]
    endpoint = "rank" if "bid" in rows else "score"
    return endpoint, {
        "request_id": request_id or None,
        **_auction_keys(parameters, endpoint),
        "context": context,
        "candidates": candidates,
    }


def _auction_keys(parameters: Mapping[str, Any], endpoint: str) -> dict[str, Any]:
    """Some clients can send a number only as text, so "0.05" is read as one."""
    unknown = parameters.keys() - AUCTION_KEYS.keys() - _CLIENTS_OWN_PARAMETERS
    if unknown and endpoint == "rank":
        raise RequestError(f"unknown parameter `{min(unknown)}`: the auction takes {', '.join(AUCTION_KEYS)}")
    keys = {}
    for name in parameters.keys() & (AUCTION_KEYS if endpoint == "rank" else ["request_id"]):
        try:
            keys[name] = msgspec.convert(parameters[name], AUCTION_KEYS[name] | None, strict=False)
        except msgspec.ValidationError as error:
            raise RequestError(f"parameter `{name}`: {error}") from None
    return keys


def _rows(tensor: Tensor, feature: Feature | None) -> list[Any]:
    """A value for each row, as JSON would hold it: NaN is null, and a list has no padding."""
    name, shape, values = tensor
    width = shape[1] if len(shape) > 1 else 1
    values = _without_nan(name, values)
    if not (_has_several_values(feature) if feature else width != 1):
        if width != 1:
            raise RequestError(f"input `{name}` takes one value a row, so its shape is [N] or [N, 1], not {shape}")
        return values
    rows = [values[row * width : (row + 1) * width] for row in range(shape[0])]
    if feature and feature.form == "vector":
        return [None if row[:1] == [None] and row.count(None) == width else row for row in rows]
    return [[value for value in row if value != "" and value is not None] for row in rows]


def _without_nan(name: str, values: list[Any]) -> list[Any]:
    """A sum shows quickly that all are finite numbers."""
    try:
        if not values or type(values[0]) is str or math.isfinite(sum(values)):
            return values
    except TypeError, OverflowError:
        pass
    if math.inf in values or -math.inf in values:
        raise RequestError(f"input `{name}` holds an infinity: send NaN for a missing number")
    return [None if value != value else value for value in values]


def inferred(decided: Decided, wanted: Sequence[str]) -> Inferred:
    return Inferred(_head(decided), _outputs(decided, wanted))


def _head(decided: Decided) -> dict[str, Any]:
    randomized = decided.page.randomized if decided.page else msgspec.UNSET
    return {
        "model_name": MODEL,
        "model_version": decided.model,
        **({} if decided.request_id is None else {"id": str(decided.request_id)}),
        "parameters": {} if randomized is msgspec.UNSET else {"randomized": randomized},
    }


def _outputs(decided: Decided, wanted: Sequence[str]) -> Arrays:
    """A value for each candidate, in the request's order. With none wanted by name, all are."""
    outputs: Arrays = dict(decided.outputs)
    if decided.unknown is not None:
        outputs["unknown"] = decided.unknown
    if page := decided.page:

        def of_winners(values: Any, dtype: type, for_the_rest: float = 0) -> Any:
            found: Any = np.full(len(decided.ids), for_the_rest, dtype)
            found[page.winners[: len(values)]] = values
            return found

        outputs["position"] = of_winners(range(1, len(page.winners) + 1), np.int32)
        outputs["price"] = of_winners(page.prices, np.float64)
        outputs["score"] = np.array(decided.scores, np.float64)
        outputs["position_pctr"] = of_winners(page.position_pctr, np.float32, np.nan)
        if page.randomized is not msgspec.UNSET:
            outputs["propensity"] = of_winners(page.propensities, np.float64)
    if unknown := [name for name in wanted if name not in outputs]:
        raise RequestError(f"there is no output `{unknown[0]}`: this call has {', '.join(outputs)}")
    return {name: outputs[name] for name in wanted or outputs}
