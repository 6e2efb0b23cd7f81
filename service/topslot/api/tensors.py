"""The Open Inference Protocol's tensors, as JSON values or as bytes."""

import math
import struct
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from topslot.errors import RequestError

BYTES = "BYTES"
_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_ELEMENTS: dict[str, Any] = {"b": list[bool], "i": list[int], "u": list[int], "f": list[float | None]}

_length_at = struct.Struct("<I").unpack_from


class Tensor(NamedTuple):
    name: str
    shape: list[int]
    values: list[str | None] | NDArray[Any]
    """In row-major order: text for BYTES, and an array for every other datatype."""


def from_values(name: str, datatype: str, shape: list[int], values: list[Any]) -> Tensor:
    """From JSON's data, flat or nested, or from gRPC's typed contents."""
    try:
        while values and all(type(row) is list for row in values):
            values = list(chain.from_iterable(values))
        if datatype == BYTES:
            texts = list(map(bytes.decode, values)) if values and type(values[0]) is bytes else values
            return _checked(name, shape, msgspec.convert(texts, list[str | None]))
        dtype = _dtype(name, datatype)
        numbers = msgspec.convert(values, _ELEMENTS[dtype.kind])
        return _checked(name, shape, np.array(numbers, np.float64 if dtype.kind == "f" else dtype))
    except (msgspec.ValidationError, OverflowError, UnicodeDecodeError) as error:
        raise RequestError(f"input `{name}` does not hold {datatype} values: {error}") from None


def from_bytes(name: str, datatype: str, shape: list[int], data: bytes) -> Tensor:
    """Little-endian numbers, or for BYTES each element after its length in four bytes."""
    try:
        values = _texts(data, math.prod(shape)) if datatype == BYTES else np.frombuffer(data, _dtype(name, datatype))
    except (ValueError, struct.error) as error:
        raise RequestError(f"the bytes of input `{name}` are not {datatype} of shape {shape}: {error}") from None
    return _checked(name, shape, values)


def to_bytes(values: NDArray[Any]) -> bytes:
    return values.tobytes()


def datatype_of(values: NDArray[Any]) -> str:
    return _DATATYPES[values.dtype]


def _texts(data: bytes, count: int) -> list[str | None]:
    texts: list[str | None] = []
    end = 0
    for _ in range(count):
        start = end + 4
        end = start + _length_at(data, end)[0]
        texts.append(data[start:end].decode())
    if end != len(data):
        raise ValueError(f"{count} elements take {end} bytes, and there are {len(data)}")
    return texts


def _dtype(name: str, datatype: str) -> np.dtype[Any]:
    if datatype not in _DTYPES:
        raise RequestError(f"input `{name}` has the unknown datatype {datatype!r}")
    return _DTYPES[datatype]


def _checked(name: str, shape: list[int], values: list[str | None] | NDArray[Any]) -> Tensor:
    if len(values) != math.prod(shape):
        raise RequestError(f"input `{name}` has {len(values)} values, which do not fill its shape {shape}")
    return Tensor(name, shape or [1], values)
