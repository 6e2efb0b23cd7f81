"""How long after its click a conversion comes (Chapelle 2014; Badanidiyuru et al. 2021).

A click's *maturity* is the probability that its conversion, if there is to be one, has come by now. The probability
of having seen one is then pcvr times the maturity, so every click counts for as much as its age allows.

The log of the delay is a mixture of normals, which gives a long tail and allows for several humps, such as orders at
once and orders after a day's thought. The row's features shift it. Times here are in hours.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, log_softmax, logsumexp, ndtr, softmax

from topslot.types import Floats, Ints, Record

FEWEST_DELAYS = 20
_SHORTEST = 1 / 60  # a shorter delay, or a negative one from a skewed clock, counts as this
_LEAST_MATURITY = 1e-4
_MOST_HUMPS = 3
_MOST_DELAYS = 30_000  # more would only cost time
_MOST_IDS, _FEWEST_AN_ID = 100, 30  # the commonest ids, such as categories, get a shift of their own
_SHIFT_PRECISION = 25.0  # a feature is expected to stretch the delay by about a fifth
_CENTRE_PRECISION, _WIDTH_PRECISION = 0.25, 2.0  # weak, but enough to stop a hump from hiding beyond the log's end
_NARROWEST = 0.25
_AGE_GROUPS = 40
_LEAST_FALL = 8.0  # in nats. A fall towards the log's end that is less clear than this is left alone.
_OLDEST_MATURITY = 0.8  # a rate that never levels off may be a real decline, so no more is read into it than this


class Delay(Record):
    """A fitted distribution of delays. Ids are rows of the version's vocabulary."""

    shares: list[float]
    centres: list[float]
    widths: list[float]
    slopes: list[float] = []
    """On the graph's numbers."""
    ids: list[int] = []
    id_shifts: list[float] = []
    mean_shift: float = 0.0
    """What those give on average. It is taken off, so that the centres are a typical click's."""
    window: float | None = None
    """If it is set, only conversions within it count."""

    def maturity(self, age: Floats, numbers: Floats, ids: Ints) -> Floats:
        """[row], from `numbers` [row, number] and `ids` [row, field]."""
        if not (self.slopes or self.ids):
            return self.share_by(age)
        covariates = _covariates(numbers, ids, np.array(self.ids, np.int64))
        return self.share_by(age, covariates @ (self.slopes + self.id_shifts) - self.mean_shift)

    def share_by(self, age: Floats, shift: Floats | float = 0.0) -> Floats:
        def come(hours: Floats) -> Floats:
            logs = np.log(np.maximum(hours, _SHORTEST)) - shift
            shares: Floats = ndtr((logs[:, None] - self.centres) / self.widths) @ self.shares
            return np.maximum(shares, 1e-300)

        found = come(np.minimum(age, self.window)) / come(np.full(len(age), self.window)) if self.window else come(age)
        return found.clip(_LEAST_MATURITY, 1)


def _covariates(numbers: Floats, ids: Ints, chosen: Ints) -> Floats:
    marks = np.zeros((len(ids), len(chosen)), np.float32)
    if len(chosen):
        places = chosen.searchsorted(ids).clip(max=len(chosen) - 1)
        rows, fields = np.nonzero(chosen[places] == ids)
        marks[rows, places[rows, fields]] = 1
    return np.column_stack([numbers, marks])


class _Delays(NamedTuple):
    """Each conversion's log delay, and the log of the longest that could have been seen for it."""

    logs: Floats
    limits: Floats
    covariates: Floats

    def objective(self, parameters: Floats, humps: int) -> tuple[float, Floats]:
        """The negative log posterior, given that each delay was short enough to be seen; and its gradient."""
        (logits, centres, log_widths), shifts = parameters[: 3 * humps].reshape(3, humps), parameters[3 * humps :]
        shift, widths = self.covariates @ shifts, np.exp(log_widths)
        z, limit = (((values - shift)[:, None] - centres) / widths for values in (self.logs, self.limits))
        density, seen = log_softmax(logits) - z**2 / 2 - log_widths, log_softmax(logits) + log_ndtr(limit)
        own, share_seen = softmax(density, axis=1), softmax(seen, axis=1)
        hazard = share_seen * np.exp(-(limit**2) / 2 - log_ndtr(limit)) / np.sqrt(2 * np.pi)
        by_centre = (own * z + hazard) / widths
        by_width = own * (z**2 - 1) + hazard * limit
        gradient = [(own - share_seen).sum(0), by_centre.sum(0), by_width.sum(0), by_centre.sum(1) @ self.covariates]
        away = np.concatenate([logits, centres - np.median(self.logs), log_widths, shifts])
        precision = np.repeat([0.5, _CENTRE_PRECISION, _WIDTH_PRECISION, _SHIFT_PRECISION], [humps] * 3 + [len(shifts)])
        loss = np.sum(logsumexp(seen, axis=1) - logsumexp(density, axis=1)) + precision @ away**2 / 2
        return float(loss), precision * away - np.concatenate(gradient)

    def fit(self, humps: int, shifts: Floats) -> tuple[float, Floats]:
        """Its loss with a charge for each hump, by the Bayesian information criterion; and its parameters."""
        centres = np.quantile(self.logs, (np.arange(humps) + 0.5) / humps)
        start = np.concatenate(
            [np.zeros(humps), centres, np.full(humps, np.log(self.logs.std() / humps + _NARROWEST)), shifts]
        )
        bounds = [(None, None)] * 2 * humps + [(np.log(_NARROWEST), 2)] * humps + [(None, None)] * len(shifts)
        found = minimize(
            self.objective, start, args=(humps,), jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}
        )
        return found.fun + 1.5 * humps * np.log(len(self.logs)), found.x


def fit_delay(delay: Floats, age: Floats, numbers: Floats, ids: Ints, window: float | None) -> Delay:
    """From conversions: each one's delay, its click's age at the log's end, and that click's numbers and ids."""
    step = -(-len(delay) // _MOST_DELAYS)
    delay, age, numbers, ids = np.maximum(delay[::step], _SHORTEST), age[::step], numbers[::step], ids[::step]
    common, counts = np.unique(ids, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MOST_IDS]
    chosen = np.sort(common[order][counts[order] >= _FEWEST_AN_ID])
    covariates = _covariates(numbers, ids, chosen)
    delays = _Delays(
        np.log(delay), np.log(np.maximum(age, delay)), covariates - (mean := covariates.mean(0)).astype(float)
    )
    humps, (best, parameters) = 1, delays.fit(1, np.zeros(covariates.shape[1]))
    while humps < _MOST_HUMPS and (more := delays.fit(humps + 1, parameters[3 * humps :]))[0] < best:
        humps, (best, parameters) = humps + 1, more
    (logits, centres, log_widths), shifts = parameters[: 3 * humps].reshape(3, humps), parameters[3 * humps :]
    return Delay(
        shares=softmax(logits).tolist(),
        centres=centres.tolist(),
        mean_shift=mean @ shifts,
        widths=np.exp(log_widths).tolist(),
        slopes=shifts[: numbers.shape[1]].tolist(),
        ids=chosen.tolist(),
        id_shifts=shifts[numbers.shape[1] :].tolist(),
        window=window,
    )


def delay_from_fall(age: Floats, outcome: Floats, weight: Floats, window: float | None) -> Delay | None:
    """For a log without conversion times: the delay that explains why its newest clicks converted less, if they did."""
    group = np.unique(np.quantile(age, np.linspace(0, 1, _AGE_GROUPS + 1)[1:-1] ** 1.5)).searchsorted(age, "right")
    used = np.bincount(group) > 0
    clicks, conversions, ages = (
        np.bincount(group, weight * values)[used].astype(float) for values in (1, outcome, age)
    )
    ages /= clicks
    if len(ages) < 2 or not conversions.sum():
        return None

    def log_likelihood(maturity: Floats) -> float:
        rate = (maturity * conversions.sum() / (maturity @ clicks)).clip(1e-9, 1 - 1e-9)
        return float(conversions @ np.log(rate) + (clicks - conversions) @ np.log1p(-rate))

    centres = np.log(np.geomspace(max(ages[0], _SHORTEST) / 4, 2 * max(ages[-1], _SHORTEST), 50))
    tried = (
        Delay(shares=[1.0], centres=[c], widths=[w], window=window) for c in centres for w in np.geomspace(0.02, 2, 14)
    )
    plausible = [delay for delay in tried if delay.share_by(ages[-1:])[0] >= _OLDEST_MATURITY]
    best = max(plausible, key=lambda delay: log_likelihood(delay.share_by(ages)), default=None)
    gain = best and log_likelihood(best.share_by(ages)) - log_likelihood(np.ones(len(ages)))
    return best if gain and gain > _LEAST_FALL else None
