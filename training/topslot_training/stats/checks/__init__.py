"""Checks on new rows before anything is learned from them, against the current version's and the log's earlier rows.

No check can tell a broken pipeline from a real change, so each has a tolerance that everyday changes stay within, and
asks for evidence that chance could not give. How far chance goes is measured on the earlier rows, since real clicks
come in clusters.
"""

import numpy as np
from scipy.special import xlogy

from topslot.types import Floats, Record

MOST_EXAMPLES = 3


class Finding(Record):
    """Something odd about the rows. It reads as its count followed by `what`."""

    what: str
    count: int
    examples: list[str] = []
    blocking: bool = False
    """It could mean that the rows are wrong, so a version that learned from them must not take over unasked."""


def deviations(observed: Floats, expected: Floats) -> Floats:
    """How far each count is from its expectation, in standard deviations, by the Poisson deviance."""
    expected = np.maximum(expected, 1e-9)
    found: Floats = np.sqrt(2 * (xlogy(observed, observed / expected) - observed + expected).clip(0))
    return found
