"""Categories as text, and their 64-bit fingerprints.

A column travels as one joined string, so that hashing it costs a few array operations whether it
holds one value from a request or a million from a log.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from topslot.types import Keys

SEPARATOR = "\0"
ESCAPED_SEPARATOR = "\ufffd"

# Stored versions hold fingerprints: these constants are part of their format.
_BASE = 0x9E3779B97F4A7C15
_MIXER = np.array(0xD6E8FEB86659FD93, np.uint64)
_HALF = np.array(32, np.uint64)

_BLOCK_BYTES = 1 << 15  # keeps the products of one block in the CPU's cache
_WHOLE_NUMBER = re.compile(r"(?<![^\0])(-?[0-9]+)\.0(?![^\0])")
_BOOLEANS = ("True", "TRUE", "False", "FALSE")
_BOOLEAN = re.compile(rf"(?<![^\0])(?:{'|'.join(_BOOLEANS)})(?![^\0])")


def text_of(value: object) -> str:
    """A category's text: 7, 7.0 and "7" are the same, and null is empty."""
    if type(value) is not str and type(value) is not int:  # those are by far the commonest, and these tests are slow
        if value is None or value != value:
            return ""
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        if isinstance(value, float | np.floating) and abs(float(value)) < 2**64 and float(value).is_integer():
            return str(int(value))
    return str(value).replace(SEPARATOR, ESCAPED_SEPARATOR)


def join(values: Sequence[Any]) -> str:
    """The categories' texts with SEPARATOR between them."""
    try:
        joined = SEPARATOR.join(values)
        if joined.count(SEPARATOR) < len(values):
            return joined
    except TypeError:
        pass
    return SEPARATOR.join(map(text_of, values))


def as_in_csv(joined: str) -> str:
    """Undo what tools do to the values of a CSV: `7.0` is `7`, `True` is `true`, and padding goes."""
    if " " in joined and (" \0" in f"{joined}\0" or "\0 " in f"\0{joined}"):
        joined = SEPARATOR.join(value.strip(" ") for value in joined.split(SEPARATOR))
    if "." in joined and ".0\0" in f"{joined}\0":
        joined = _WHOLE_NUMBER.sub(lambda match: match[1], joined)
    if ("T" in joined or "F" in joined) and any(word in joined for word in _BOOLEANS):
        joined = _BOOLEAN.sub(lambda match: match[0].lower(), joined)
    return joined


_UP, _DOWN = (np.full(2 * _BLOCK_BYTES, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64)))
"""The first powers of the base and of its inverse, modulo 2^64."""


def _hash_long(value: bytes) -> Keys:
    """One value that is longer than a block, piece by piece."""
    total = 0
    for start in range(0, len(value), len(_UP)):
        piece = np.frombuffer(value[start : start + len(_UP)], np.uint8)
        total += int(piece @ _UP[: len(piece)]) * pow(_BASE, start, 2**64)
    return np.array([total % 2**64], np.uint64)


def _hash_block(block: bytes) -> Keys:
    """Each value comes after a separator. Only the last can make the block too long."""
    if len(block) > len(_UP):
        before, _, last = block.rpartition(b"\0")
        return np.concatenate([*([_hash_block(before)] if before else []), _hash_long(last)])
    data = np.frombuffer(block, np.uint8)
    starts = np.logical_not(data).nonzero()[0]
    terms = data.astype(np.uint64)
    terms *= _UP[: len(block)]
    hashes: Keys = np.add.reduceat(terms, starts)
    hashes *= _DOWN.take(starts)
    return hashes


def polynomial_hashes(joined: str) -> Keys:
    """The Rabin-Karp hash of each value: the sum over its UTF-8 bytes of byte_i * base^i, modulo 2^64."""
    data = (SEPARATOR + joined).encode(errors="surrogatepass")
    blocks, start = [], 0
    while (end := data.find(0, start + _BLOCK_BYTES)) > 0:
        blocks.append(_hash_block(data[start:end]))
        start = end
    last = _hash_block(data[start:])
    return np.concatenate([*blocks, last]) if blocks else last


def mixed(hashes: Keys, salts: Keys | int = 1) -> Keys:
    """Well-mixed keys that are the same in every process and release. Salts keep features apart."""
    keys: Keys = np.add(hashes, salts, dtype=np.uint64)
    keys ^= keys >> _HALF
    keys *= _MIXER
    return keys


def fingerprints(joined: str, salts: Keys | int = 1) -> Keys:
    return mixed(polynomial_hashes(joined), salts)


def salt_of(feature: str) -> Keys:
    return fingerprints(feature.replace(SEPARATOR, ESCAPED_SEPARATOR))


def pair_keys(first: Keys, second: Keys) -> Keys:
    return first * _MIXER + second
