"""How long after its click a conversion comes (Chapelle 2014; Badanidiyuru et al. 2021).

A click's *maturity* is the probability that its conversion, if there is to be one, has come by now. The probability
of having seen one is then pcvr times the maturity, so every click counts for as much as its age allows.

The delay is a mixture of log-normals or of Weibulls, whichever fits better. That gives a long tail and allows for
several humps, such as orders at once and orders after a day's thought. The row's features stretch it. Times here are in
hours.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, log_softmax, softmax

from topslot.types import Floats, Ints, Record

FEWEST_DELAYS = 20
_SHORTEST = 1 / 60  # a shorter delay, or a negative one from a skewed clock, counts as this
_LEAST_MATURITY = 1e-4
_MOST_HUMPS = 3
_MOST_DELAYS = 10_000  # more would only cost time
_MOST_IDS, _FEWEST_AN_ID = 100, 30  # the commonest ids, such as categories, get a shift of their own
_SHIFT_PRECISION = 25.0  # a feature is expected to stretch the delay by about a fifth
_CENTRE_PRECISION, _WIDTH_PRECISION = 0.25, 2.0  # weak, but enough to stop a hump from hiding beyond the log's end
_NARROWEST = 0.25
_TAIL_PRIOR = 6.0
"""Delays beyond the oldest click's age cannot be seen. This many imagined ones within it keep their share low."""
_AGE_GROUPS = 40
_LEAST_FALL = 8.0  # in nats. A fall towards the log's end that is less clear than this is left alone.
_OLDEST_MATURITY = 0.8  # a rate that never levels off may be a real decline, so no more is read into it than this


type Family = Literal["log-normal", "weibull"]


def _log_density(family: Family, z: Floats) -> tuple[Floats, Floats]:
    """Of a standardised log delay, and its derivative."""
    if family == "weibull":
        return z - (grown := np.exp(z.clip(max=30))), 1 - grown
    return -(z**2 + np.log(2 * np.pi)) / 2, -z


def _log_share(family: Family, z: Floats) -> Floats:
    """The log of its distribution function."""
    return np.asarray(np.log(-np.expm1(-np.exp(z.clip(-500, 30)))) if family == "weibull" else log_ndtr(z))


class Delay(Record):
    """A fitted distribution of delays. Ids are rows of the version's vocabulary."""

    family: Family = "log-normal"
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
            shares: Floats = np.exp(_log_share(self.family, (logs[:, None] - self.centres) / self.widths)) @ self.shares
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


def _mixed(logs: Floats) -> tuple[Floats, Floats]:
    """From the logs of each hump's term, as [hump, row]: the log of their sum, and each one's share of it."""
    terms = np.exp(logs - (top := logs.max(0)))
    return top + np.log(total := terms.sum(0)), terms / total


class _Fit(NamedTuple):
    """`loss` has a charge for each hump, by the Bayesian information criterion."""

    loss: float
    family: Family
    humps: Floats
    """[logit of the share, centre or log width; hump]"""
    shifts: Floats


class _Delays(NamedTuple):
    """Each conversion's log delay, and the log of the longest that could have been seen for it."""

    logs: Floats
    limits: Floats
    covariates: Floats

    def objective(self, parameters: Floats, family: Family, humps: int) -> tuple[float, Floats]:
        """The negative log posterior, given that each delay was short enough to be seen; and its gradient."""
        (logits, centres, log_widths), shifts = parameters[: 3 * humps].reshape(3, humps, 1), parameters[3 * humps :]
        shift, widths, log_shares = self.covariates @ shifts, np.exp(log_widths), log_softmax(logits)
        z = (self.logs - shift - centres) / widths
        log_density, slope = _log_density(family, z)
        density, own = _mixed(log_shares + log_density - log_widths)
        # One more limit, at the oldest age, carries the prior. It counts for the fit where the others count against.
        limit = (np.append(self.limits - shift, self.limits.max()) - centres) / widths
        counts, log_share = np.append(np.ones(len(shift)), -_TAIL_PRIOR), _log_share(family, limit)
        seen, of_seen = _mixed(log_shares + log_share)
        hazard = of_seen * counts * np.exp(_log_density(family, limit)[0] - log_share)
        by_logit = own.sum(1) - of_seen @ counts - _TAIL_PRIOR * np.exp(log_shares[:, 0])
        by_centre = (hazard.sum(1) - (own * slope).sum(1)) / widths[:, 0]
        by_width = (hazard * limit).sum(1) - (own * (slope * z + 1)).sum(1)
        by_shift = ((hazard[:, :-1] - own * slope) / widths).sum(0) @ self.covariates
        away = parameters - np.repeat([0, np.median(self.logs), 0], [humps, humps, humps + len(shifts)])
        precision = np.repeat([0.5, _CENTRE_PRECISION, _WIDTH_PRECISION, _SHIFT_PRECISION], [humps] * 3 + [len(shifts)])
        loss = seen @ counts - density.sum() + precision @ away**2 / 2
        return float(loss), precision * away - np.concatenate([by_logit, by_centre, by_width, by_shift])

    def fit(self, family: Family, humps: int, shifts: Floats) -> _Fit:
        centres = np.quantile(self.logs, (np.arange(humps) + 0.5) / humps)
        log_widths = np.full(humps, np.log(self.logs.std() / humps + _NARROWEST))
        bounds = [(None, None)] * 2 * humps + [(np.log(_NARROWEST), 2)] * humps + [(None, None)] * len(shifts)
        start, options = np.concatenate([np.zeros(humps), centres, log_widths, shifts]), {"maxiter": 80, "ftol": 1e-6}
        found = minimize(self.objective, start, (family, humps), "L-BFGS-B", jac=True, bounds=bounds, options=options)
        loss = found.fun + 1.5 * humps * np.log(len(self.logs))
        return _Fit(loss, family, found.x[: 3 * humps].reshape(3, humps), found.x[3 * humps :])

    def best_fit(self, family: Family) -> _Fit:
        """With as many humps as pay."""
        best = self.fit(family, 1, np.zeros(self.covariates.shape[1]))
        for humps in range(2, _MOST_HUMPS + 1):
            if (more := self.fit(family, humps, best.shifts)).loss >= best.loss:
                break
            best = more
        return best


def fit_delay(delay: Floats, age: Floats, numbers: Floats, ids: Ints, window: float | None) -> Delay:
    """From conversions: each one's delay, its click's age at the log's end, and that click's numbers and ids."""
    step = -(-len(delay) // _MOST_DELAYS)
    delay, age, numbers, ids = np.maximum(delay[::step], _SHORTEST), age[::step], numbers[::step], ids[::step]
    common, counts = np.unique(ids, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MOST_IDS]
    chosen = np.sort(common[order][counts[order] >= _FEWEST_AN_ID])
    covariates = _covariates(numbers, ids, chosen).astype(float)
    mean = covariates.mean(0)
    delays = _Delays(np.log(delay), np.log(np.maximum(age, delay)), covariates - mean)
    best = min(delays.best_fit("log-normal"), delays.best_fit("weibull"), key=lambda fit: fit.loss)
    logits, centres, log_widths = best.humps
    return Delay(
        family=best.family,
        shares=softmax(logits).tolist(),
        centres=centres.tolist(),
        widths=np.exp(log_widths).tolist(),
        slopes=best.shifts[: numbers.shape[1]].tolist(),
        ids=chosen.tolist(),
        id_shifts=best.shifts[numbers.shape[1] :].tolist(),
        mean_shift=mean @ best.shifts,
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
