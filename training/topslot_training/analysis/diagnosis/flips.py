"""The flip experiment of Craswell et al. 2008: predict how B above A is clicked from how A above B was.

Everything is [unit, ...], where a unit is one pair of ads in one order at ranks m and m + 1, and
events are ordered: upper only, lower only, both, neither.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import entr, expit, logit

from topslot.types import Floats
from topslot_training.data.spill import regroup
from topslot_training.stats.click_models.pages import Pages

_FEWEST_VIEWS = 10  # in each order; a higher bar gives steadier rates from fewer pairs
_FOLDS = 5  # more folds fit each rank's parameter to more of its units, and take that many fits
_CASCADE_RANKS = 3  # the hybrid uses the cascade down to here and the baseline below, where users scan less in order
_EDGE = 1e-4  # the least probability of an event, which bounds the loss of a model that calls it impossible
_UNIT = ["rank", "a", "b"]
_EVENTS = ["upper", "lower", "both", "neither"]

Rates = tuple[Floats, Floats]
"""The click rates of the upper and of the lower ad."""

FLIP_MODELS: dict[str, Callable[[Floats, Floats, float], Rates]] = {
    "baseline": lambda a, b, _: (b, a),
    "mixture": lambda a, b, shift: (b + shift / 10, a - shift / 10),
    "examination": lambda a, b, shift: (b * np.exp(shift), a / np.exp(shift)),
    "logistic": lambda a, b, shift: (expit(logit(b) + shift), expit(logit(a) - shift)),
    "cascade": lambda a, b, _: (b / (1 - a), a * (1 - np.minimum(b / (1 - a), 1))),
}


def count_flips(chunks: Iterable[Pages], parts: int) -> pl.DataFrame:
    """Each unit's events, beside those of the same ads in the other order as `flipped_*`.

    Most units are seen once or twice, so they are counted on disk, in parts that keep both orders together.
    """
    spill = regroup(map(_neighbours, chunks), lambda rows: (rows["a"] + rows["b"]).to_numpy() % parts, parts)
    return pl.concat(_in_both_orders(spill.read(part)) for part in range(parts)).sort(_UNIT)


def _neighbours(pages: Pages) -> pl.DataFrame:
    """A row for each two ads in adjacent slots, with the event that happened."""
    pairs, shown, clicks = (part.numpy() for part in pages)
    rank, page = np.nonzero(shown[:-1] * shown[1:])
    upper, lower = clicks[rank, page] > 0, clicks[rank + 1, page] > 0
    events = upper & ~lower, lower & ~upper, upper & lower, ~upper & ~lower
    return pl.DataFrame([rank + 1, pairs[rank, page], pairs[rank + 1, page], *events], _UNIT + _EVENTS, orient="col")


def _in_both_orders(seen: pl.DataFrame) -> pl.DataFrame:
    units = seen.group_by(_UNIT).sum().filter(pl.sum_horizontal(_EVENTS) >= _FEWEST_VIEWS, pl.col("a") != pl.col("b"))
    return units.join(units.select("rank", pl.col(_EVENTS).name.prefix("flipped_"), a="b", b="a"), on=_UNIT)


def event_probabilities(name: str, upper: Floats, lower: Floats, both: float = 0.0) -> Floats:
    """[unit, event], from the two ads' click rates.

    Clicks are independent, except under the cascade, which has only the share `both` of two clicks.
    """
    upper, lower = upper.clip(_EDGE, 1 - _EDGE), lower.clip(_EDGE, 1 - _EDGE)
    together = np.full_like(upper, both) if name == "cascade" else upper * lower
    probabilities: Floats = np.column_stack(
        [upper - together, lower - together, together, 1 - upper - lower + together]
    ).clip(_EDGE)
    probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities


def _rates(events: Floats) -> Rates:
    """Smoothed by one click's worth of views at the rank's mean rate."""
    clicks, views = events[:, :2] + events[:, 2:3], events.sum(1, keepdims=True)
    mean = (clicks.sum(0) + 0.5) / (views.sum() + 1)
    upper, lower = ((clicks + 1) / (views + 1 / mean)).T
    return upper, lower


def _cross_validated(name: str, rates: Rates, flipped: Floats, folds: Floats) -> float:
    """The total cross-entropy, each fold under the rank's one parameter as fitted to the other folds."""

    def loss(shift: float, rows: Any, both: float) -> float:
        predicted = FLIP_MODELS[name](rates[0][rows], rates[1][rows], shift)
        return -float(np.sum(flipped[rows] * np.log(event_probabilities(name, *predicted, both))))

    total = 0.0
    for fold in np.unique(folds):
        others = folds != fold
        both = flipped[others, 2].sum() / max(flipped[others].sum(), 1)
        shift = minimize_scalar(loss, bounds=(-3, 3), args=(others, both), method="bounded").x if others.any() else 0
        total += loss(shift, ~others, both)
    return total


def flip_experiment(units: pl.DataFrame) -> list[dict[str, Any]]:
    """Mean cross-entropy a view, for each rank and then for all. `best` uses the flipped order's own frequencies."""
    totals: list[dict[str, Any]] = []
    for (rank,), rows in units.group_by("rank", maintain_order=True):
        events, flipped = rows[_EVENTS].to_numpy().astype(float), rows.select("^flipped_.*$").to_numpy().astype(float)
        folds = (rows["a"] + rows["b"]).to_numpy() % _FOLDS
        losses = {name: _cross_validated(name, _rates(events), flipped, folds) for name in FLIP_MODELS}
        losses["hybrid"] = losses["cascade" if int(rank) <= _CASCADE_RANKS else "baseline"]
        views = flipped.sum(1, keepdims=True)
        losses["best"] = float(np.sum(views * entr(flipped / views)))
        totals.append({"rank": rank, "pairs": len(rows) // 2, "views": int(views.sum()), **losses})
    if totals:
        totals.append({key: sum(entry[key] for entry in totals) for key in totals[0]} | {"rank": "all"})
    scores = [*FLIP_MODELS, "hybrid", "best"]
    return [entry | {name: entry[name] / entry["views"] for name in scores} for entry in totals]
