"""Seeded random numbers."""

from zlib import crc32

import numpy as np


def stream(purpose: str, *numbers: int) -> np.random.Generator:
    """Each purpose gets its own stream, unrelated to the plain seeds that a log may have been simulated or sampled with."""
    return np.random.default_rng([crc32(purpose.encode()), *numbers])
