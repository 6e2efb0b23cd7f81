"""How far moving ads are believed, where randomised pages can check them.

Moving ads pin the curve down well, but a signal that the ranker had and the log lacks makes theirs too steep.
Randomised pages are never biased, but they are few, and may differ by bad luck alone. So the pooled curve and that of
the randomised pages are averaged, each by how probable it is, given the gap between the two sources.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, softmax

from topslot.types import Floats
from topslot_training.stats.curve.posterior import fit_curve, tilt

_SOUND, _TOO_STEEP, _TOO_FLAT = 0.8, 0.185, 0.015
"""The prior probabilities for the moving ads. More doubt finds a bias sooner, and follows bad luck further."""
_BIAS_DEVIATION = 0.4  # of a biased curve's tilt. At 0.4, the fourth slot's examination is off by a factor of 1.7.
_RISING = 0.02  # how plausible it is that lower slots get more attention on the whole, against less


class Trust(NamedTuple):
    """In the moving ads."""

    probability: float
    """That they are sound."""
    share: float
    """Of their win counts. Pooling this much of them gives the averaged curve."""


def trust_in_movement(randomized: Floats, movement: Floats) -> Trust:
    """From each source's win counts."""
    pooled = fit_curve(randomized + movement).mean
    (safe, safe_variance), (moved, moved_variance) = tilt(randomized, pooled), tilt(movement, pooled)
    rise, rise_variance = tilt(randomized, np.zeros_like(pooled))
    plausible = max(_RISING, float(ndtr(-rise / np.sqrt(rise_variance))))
    sound = probability_of_no_bias(safe - moved, safe_variance + moved_variance, plausible)
    doubt = (1 - sound) * _BIAS_DEVIATION**2 / (_BIAS_DEVIATION**2 + safe_variance)  # a gap is bias only in part
    return Trust(sound, (1 - doubt) * moved_variance / (moved_variance + doubt * safe_variance))


def probability_of_no_bias(gap: float, variance: float, plausible: float = 1.0) -> float:
    """`gap` is the bias plus normal noise of this `variance`. A bias in either direction is half-normal.

    `plausible` scales the odds that the truth is flatter than the moving ads say.
    """
    with_bias = variance + _BIAS_DEVIATION**2
    unbiased, biased = (-(gap**2 / spread + np.log(spread)) / 2 for spread in (variance, with_bias))
    steeper = gap * _BIAS_DEVIATION / np.sqrt(variance * with_bias)
    likelihoods = [unbiased, *(biased + np.log(2) + log_ndtr([steeper, -steeper]))]
    return float(softmax(np.log([_SOUND, _TOO_STEEP * plausible, _TOO_FLAT]) + likelihoods)[0])
