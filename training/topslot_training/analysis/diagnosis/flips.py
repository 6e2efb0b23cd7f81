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
from topslot_training.stats.scorecard import GROUPS, interval, leave_one_out

_FEWEST_VIEWS = 10  # in each order; a higher bar gives steadier rates from fewer pairs
_FOLDS = 5  # more folds fit each rank's parameter to more of its units, and take that many fits
_CASCADE_RANKS = 3  # the hybrid uses the cascade down to here and the baseline below, where users scan less in order
_EDGE = 1e-4  # the least probability of an event, which bounds the loss of a model that calls it impossible
_UNIT = ["rank", "a", "b"]
_EVENTS = ["upper", "lower", "both", "neither"]

type Rates = tuple[Floats, Floats]
"""The click rates of the upper and of the lower ad."""


def _cascade(a: Floats, b: Floats, _: float) -> Rates:
    """B was looked at only when A was not clicked, and after the flip the same holds for A."""
    on_top: Floats = b / (1 - a)
    return on_top, a * (1 - on_top.clip(max=1))


FLIP_MODELS: dict[str, Callable[[Floats, Floats, float], Rates]] = {
    "baseline": lambda a, b, _: (b, a),
    "mixture": lambda a, b, shift: (b + shift / 10, a - shift / 10),
    "examination": lambda a, b, shift: (b * np.exp(shift), a / np.exp(shift)),
    "logistic": lambda a, b, shift: (expit(logit(b) + shift), expit(logit(a) - shift)),
    "cascade": _cascade,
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
    rank, page = (shown[:-1] * shown[1:]).nonzero()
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


def _cross_validated(name: str, rates: Rates, flipped: Floats, folds: Floats) -> Floats:
    """[unit]: the total cross-entropy, each fold under the rank's one parameter as fitted to the other folds."""

    def losses(shift: float, rows: Any, both: float) -> Floats:
        predicted = FLIP_MODELS[name](rates[0][rows], rates[1][rows], shift)
        return np.asarray(-np.vecdot(flipped[rows], np.log(event_probabilities(name, *predicted, both))))

    def total(shift: float, rows: Any, both: float) -> float:
        return float(losses(shift, rows, both).sum())

    found = np.zeros(len(flipped))
    for fold in np.unique(folds):
        others = folds != fold
        both = float(flipped[others, 2].sum()) / max(float(flipped[others].sum()), 1)
        shift = minimize_scalar(total, bounds=(-3, 3), args=(others, both), method="bounded").x if others.any() else 0
        found[~others] = losses(shift, ~others, both)
    return found


def flip_experiment(units: pl.DataFrame) -> list[dict[str, Any]]:
    """Mean cross-entropy a view, for each rank and then for all. `best` uses the flipped order's own frequencies.

    `above_best` gives each model's distance from that, with an interval from leaving out groups of pairs of ads.
    """
    ranks = {rank: _sums_by_group(int(rank), rows) for (rank,), rows in units.group_by("rank", maintain_order=True)}
    if ranks:
        ranks["all"] = {name: np.sum([sums[name] for sums in ranks.values()], 0) for name in next(iter(ranks.values()))}
    return [_summary(rank, sums) for rank, sums in ranks.items()]


def _sums_by_group(rank: int, rows: pl.DataFrame) -> dict[str, Floats]:
    """[group]: the units, their views and each model's loss. Both orders of a pair share a fold and a group."""
    events, flipped = rows[_EVENTS].to_numpy().astype(float), rows.select("^flipped_.*$").to_numpy().astype(float)
    pair, views = (rows["a"] + rows["b"]).to_numpy(), flipped.sum(1)
    terms = {name: _cross_validated(name, _rates(events), flipped, pair % _FOLDS) for name in FLIP_MODELS}
    terms["hybrid"] = terms["cascade" if rank <= _CASCADE_RANKS else "baseline"]
    terms |= {"best": views * entr(flipped / views[:, None]).sum(1), "views": views, "units": np.ones(len(rows))}
    return {name: np.bincount(pair % GROUPS, term, GROUPS).astype(float) for name, term in terms.items()}


def _summary(rank: int | str, sums: dict[str, Floats]) -> dict[str, Any]:
    models, views = [*FLIP_MODELS, "hybrid"], leave_one_out(sums["views"])
    means = {name: leave_one_out(sums[name]) / np.where(views > 0, views, np.nan) for name in [*models, "best"]}
    return {
        "rank": rank,
        "pairs": int(sums["units"].sum()) // 2,
        "views": int(views[0]),
        **{name: float(mean[0]) for name, mean in means.items()},
        "above_best": {name: interval(means[name] - means["best"]) for name in models},
    }
