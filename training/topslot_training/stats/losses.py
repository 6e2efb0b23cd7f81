"""Log loss, for NumPy arrays and torch tensors alike."""

from typing import Any

import numpy as np

_NEVER, _ALWAYS = 1e-9, 1 - 1e-6  # probabilities are kept inside these, so that float32 gives a finite loss


def log_loss[Values: Any](label: Any, probability: Values) -> Values:
    """Each row's negative log-likelihood. A label is 0 or 1, or a share between them."""
    log = getattr(type(probability), "log", np.log)
    probability = probability.clip(_NEVER, _ALWAYS)
    losses: Values = (label - 1) * log(1 - probability) - label * log(probability)
    return losses
