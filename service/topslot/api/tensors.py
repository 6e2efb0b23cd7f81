"""The Open Inference Protocol's tensors, as JSON values or as bytes."""

import math
import struct
from itertools import chain
from typing import Any, NamedTuple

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

_MANY_TEXTS = 128  # from here on, NumPy finds them faster than a loop
_length_at = struct.Struct("<I").unpack_from


class Tensor(NamedTuple):
    """One input of a call of the Open Inference Protocol."""

    name: str
    shape: list[int]
    values: list[Any]
    """In row-major order, with BYTES as text. Their types are checked later, as those of a JSON body are."""


def from_values(name: str, datatype: str, shape: list[int], values: list[Any]) -> Tensor:
    """From JSON's data, flat or nested, or from gRPC's typed contents."""
    first = type(values[0]) if values else None
    if first is list and all(type(row) is list for row in values):
        values = list(chain.from_iterable(values))
    elif first is bytes:
        try:
            values = list(map(bytes.decode, values))
        except UnicodeDecodeError as error:
            raise RequestError(f"input `{name}` is not UTF-8 text: {error}") from None
    if datatype != BYTES:
        _dtype(name, datatype)
    return _checked(name, shape, values)


def from_bytes(name: str, datatype: str, shape: list[int], data: bytes) -> Tensor:
    """Little-endian numbers, or for BYTES each element after its length in four bytes."""
    count = math.prod(shape)
    try:
        if datatype == BYTES:
            return _checked(name, shape, _texts(data, count))
        return _checked(name, shape, np.frombuffer(data, _dtype(name, datatype)).reshape(count).tolist())
    except (ValueError, struct.error) as error:
        raise RequestError(f"the bytes of input `{name}` are not {datatype} of shape {shape}: {error}") from None


def to_bytes(values: NDArray[Any]) -> bytes:
    return values.tobytes()


def datatype_of(values: NDArray[Any]) -> str:
    return _DATATYPES[values.dtype]


def _texts(data: bytes, count: int) -> list[str]:
    if count >= _MANY_TEXTS and (short := _short_texts(data, count)) and len(short) == count:
        return short
    texts: list[str] = []
    end = 0
    for _ in range(count):
        start = end + 4
        end = start + _length_at(data, end)[0]
        texts.append(data[start:end].decode())
    if end != len(data):
        raise ValueError(f"{count} elements take {end} bytes, and there are {len(data)}")
    return texts


def _short_texts(data: bytes, count: int) -> list[str] | None:
    """Without a loop, if each has 1 to 255 bytes: its length is then one byte and three zeros."""
    raw = np.frombuffer(data, np.uint8)
    zero = raw == 0
    starts = (~zero[:-3] & zero[1:-2] & zero[2:-1] & zero[3:]).nonzero()[0]
    if len(starts) != count or not np.array_equal(np.append(starts, len(raw)), np.append(0, starts + 4 + raw[starts])):
        return None
    kept = np.ones(len(raw), np.bool_)
    kept[starts] = kept[starts + 1] = kept[starts + 2] = False  # the last zero stays, to part the texts
    return raw[kept].tobytes().decode().split("\0")[1:]


def _dtype(name: str, datatype: str) -> np.dtype[Any]:
    if datatype not in _DTYPES:
        raise RequestError(f"input `{name}` has the unknown datatype {datatype!r}")
    return _DTYPES[datatype]


def _checked(name: str, shape: list[int], values: list[Any]) -> Tensor:
    if len(values) != math.prod(shape):
        raise RequestError(f"input `{name}` does not have the {math.prod(shape)} values of its shape {shape}")
    return Tensor(name, shape or [1], values)
