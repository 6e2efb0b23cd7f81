"""Seeded random numbers."""

from zlib import crc32

import numpy as np


def stream(purpose: str, *numbers: int) -> np.random.Generator:
    """Each purpose has its own stream, unrelated to a plain seed that the log itself may have been drawn with."""
    return np.random.default_rng([crc32(purpose.encode()), *numbers])
