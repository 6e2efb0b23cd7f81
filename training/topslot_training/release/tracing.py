"""Records one call of a network as an ONNX graph.

torch's own exporter needs four seconds for these few dozen operations, which is a third of a whole `train`. Whatever
does not depend on an input becomes a constant. A network may use the torch functions in `_TRANSLATIONS`, and must not
read a tensor's number of rows.

The graph has one input more than the network: `pairing` says which row of the context each candidate has. So one call
can score several requests, and still compute each context once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from topslot.scorer import PAIRING
from topslot.versions.manifest import GRAPH, WEIGHTS

_OPSET, _IR_VERSION = 20, 10
_ALIGNMENT = 1 << 16  # larger constants lie in the weights file at multiples of this, so that ONNX Runtime can map them
_NARROW = 2  # columns of a table. Up to here, taking single numbers beats copying rows.
_END = np.iinfo(np.int64).max


class Graph(TorchFunctionMode):
    """While it is entered, every torch function that is given a traced tensor adds its nodes."""

    def __init__(self, inputs: Mapping[str, Tensor], context: Iterable[str]) -> None:
        super().__init__()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self._traced = {id(tensor): (name, tensor) for name, tensor in inputs.items()}  # kept, so that no id is reused
        self._of_context = {id(inputs[name]) for name in context}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = {id(item) for arg in args for item in (arg if isinstance(arg, list) else [arg])}
        if isinstance(result, Tensor) and (traced := operands & self._traced.keys()):
            if func.__name__ not in _TRANSLATIONS:
                raise NotImplementedError(f"the export has no translation of torch's `{func.__name__}`")
            if traced <= self._of_context:
                self._of_context.add(id(result))
            else:
                args = [list(map(self.paired, arg)) if isinstance(arg, list) else self.paired(arg) for arg in args]
            self._traced[id(result)] = _TRANSLATIONS[func.__name__](self, *args, **(kwargs or {})), result
        return result

    def paired(self, operand: Any) -> Any:
        """What was computed from the context alone, with a row for each candidate. Anything else stays as it is."""
        if id(operand) not in self._of_context:
            return operand
        copy = operand.clone()
        self._traced[id(copy)] = self.node("Gather", operand, PAIRING), copy
        return copy

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An operand is such a name, a tensor or a plain constant."""
        names = list(map(self.name_of, operands))
        self.nodes.append(helper.make_node(operator, names, [f"value{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def keep_only(self, outputs: Iterable[str]) -> None:
        """Drops whatever these do not depend on. ONNX Runtime would compute it all the same."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in needed]
        self.constants = {name: values for name, values in self.constants.items() if name in needed}

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        if id(operand) in self._traced:
            return self._traced[id(operand)][0]
        values = operand.detach().numpy() if isinstance(operand, Tensor) else operand
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.asarray(values, np.int64 if np.asarray(values).dtype.kind == "i" else np.float32)
        return name


def _operator(name: str) -> Callable[..., str]:
    """For a function whose arguments are the operator's, and whose plain numbers are floats."""
    return lambda graph, *operands, inplace=False: graph.node(
        name, *(operand if isinstance(operand, Tensor) else float(operand) for operand in operands)
    )


def _arithmetic(name: str) -> Callable[..., str]:
    """A number is given as many axes as the other operand, or ONNX Runtime would broadcast it one row at a time."""

    def translate(graph: Graph, *operands: Any) -> str:
        shape = [1] * max(operand.ndim for operand in operands if isinstance(operand, Tensor))
        return graph.node(name, *(np.full(shape, float(one)) if np.ndim(one) == 0 else one for one in operands))

    return translate


def _embedding(graph: Graph, rows: Tensor, table: Tensor, *_: Any, **__: Any) -> str:
    """ONNX Runtime's Gather waits for each row's cache miss in turn. These operators overlap them."""
    width = table.shape[1]
    if width > _NARROW:
        return graph.node("GatherND", table, graph.node("Unsqueeze", rows, [-1]))
    places = graph.node("Reshape", rows, [1, -1])
    if width > 1:
        places = graph.node("Add", graph.node("Mul", places, [[width]]), np.arange(width)[:, None])
    found = graph.node("GatherElements", table.reshape(-1), graph.node("Reshape", places, [-1]))
    if width > 1:
        found = graph.node("Transpose", graph.node("Reshape", found, [width, -1]))
    return graph.node("Reshape", found, [-1, *rows.shape[1:], width])


def _indexed(graph: Graph, tensor: Tensor, key: Any) -> str:
    name, axis = graph.name_of(tensor), 0
    for index in key if isinstance(key, tuple) else (key,):
        if index is None:
            name = graph.node("Unsqueeze", name, [axis])
        elif isinstance(index, int):
            name, axis = graph.node("Gather", name, index, axis=axis), axis - 1
        elif index != slice(None):
            stop = _END if index.stop is None else index.stop
            name = graph.node("Slice", name, [index.start or 0], [stop], [axis], [index.step or 1])
        axis += 1
    return name


def _index_add(graph: Graph, tensor: Tensor, _: int, rows: Tensor, values: Tensor) -> str:
    return graph.node("ScatterND", tensor, graph.node("Unsqueeze", rows, [1]), values, reduction="add")


_OPERATORS = {
    "__eq__": "Equal",
    "abs": "Abs",
    "clamp": "Clip",
    "detach": "Identity",
    "exp": "Exp",
    "matmul": "MatMul",
    "minimum": "Min",
    "relu": "Relu",
    "relu_": "Relu",
    "sigmoid": "Sigmoid",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_TRANSLATIONS: dict[str, Callable[..., str]] = {function: _operator(name) for function, name in _OPERATORS.items()} | {
    "__getitem__": _indexed,
    **{function: _arithmetic(function.title()) for function in ("add", "div", "mul", "sub")},
    "addmm": lambda graph, bias, left, right: graph.node("Gemm", left, right, bias),
    "argmin": lambda graph, tensor, axis: graph.node("ArgMin", tensor, axis=axis, keepdims=0),
    "cat": lambda graph, tensors, axis: graph.node("Concat", *tensors, axis=axis),
    "embedding": _embedding,
    "float": lambda graph, tensor: graph.node("Cast", tensor, to=TensorProto.FLOAT),
    "index_add": _index_add,
    "index_select": lambda graph, tensor, axis, indexes: graph.node("Gather", tensor, indexes, axis=axis),
    "linear": lambda graph, tensor, weight, bias: graph.node("Gemm", tensor, weight, bias, transB=1),
    "new_zeros": lambda graph, _, *shape: graph.name_of(np.zeros(shape)),
    "reshape": lambda graph, tensor, *shape: graph.node("Reshape", tensor, shape),
    "softmax": lambda graph, tensor, axis: graph.node("Softmax", tensor, axis=axis),
    "square": lambda graph, tensor: graph.node("Mul", tensor, tensor),
    "squeeze": lambda graph, tensor, axis: graph.node("Squeeze", tensor, [axis]),
    "sum": lambda graph, tensor, axis, keepdim=False: graph.node("ReduceSum", tensor, [axis], keepdims=int(keepdim)),
}


@torch.no_grad()
def write_graph(model: nn.Module, inputs: dict[str, Tensor], row_counts: Mapping[str, str], folder: Path) -> None:
    """`row_counts` names each input's first dimension, after its side. The model returns a dict of [row] tensors."""
    with Graph(inputs, [name for name in inputs if row_counts[name].startswith("context")]) as graph:
        outputs = model(inputs)
    for name, found in outputs.items():
        source = graph.name_of(graph.paired(found))
        graph.nodes.append(helper.make_node("Identity", [source], [name]))
    graph.keep_only(outputs)
    declared = [
        helper.make_tensor_value_info(name, _type_of(tensor.numpy()), [row_counts[name], *tensor.shape[1:]])
        for name, tensor in inputs.items()
    ]
    declared.append(helper.make_tensor_value_info(PAIRING, TensorProto.INT64, ["paired_rows"]))
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in outputs]
    whole = helper.make_graph(graph.nodes, "topslot", declared, results, _stored(graph.constants, folder / WEIGHTS))
    opsets = [helper.make_opsetid("", _OPSET)]
    onnx.save(helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION), folder / GRAPH)


def _stored(constants: Mapping[str, NDArray[Any]], path: Path) -> list[TensorProto]:
    tensors = []
    with path.open("wb") as file:
        for name, values in constants.items():
            if values.nbytes < _ALIGNMENT:
                tensors.append(numpy_helper.from_array(values, name))
                continue
            offset = file.seek(-file.tell() % _ALIGNMENT, 1)
            file.write(np.ascontiguousarray(values).data)
            place = {"location": path.name, "offset": offset, "length": values.nbytes}
            tensors.append(
                TensorProto(
                    name=name,
                    data_type=_type_of(values),
                    dims=values.shape,
                    data_location=TensorProto.EXTERNAL,
                    external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
                )
            )
    return tensors


def _type_of(values: NDArray[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(values.dtype))
