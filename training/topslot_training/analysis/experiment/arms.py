"""The two arms of a split side by side, with intervals by the unit that was split."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr

from topslot.types import Floats
from topslot_training.analysis.experiment.requests import SUMS
from topslot_training.data.spill import regroup
from topslot_training.stats.scorecard import GROUPS, T_95, interval, leave_one_out, sign_of, standard_error, sum_by

METRICS = {"revenue": "clicks", "clicks": "clicks", "conversions": "conversions", "order_value": "conversions"}
"""What a split can be judged by, and the events that each rests on."""

_REQUESTS_A_PART = 100_000  # whose units are counted in memory at once
_FEWEST_UNITS = 30  # in each arm; with fewer, one unit can decide the result
_FEWEST_EVENTS = 20  # expected in the smaller arm; with fewer, its errors are too skewed for Student's t
_MISMATCH = 0.001  # how often a sound split is called broken. It is low, because that voids the whole trial
_Z_POWER = 0.84  # the traffic that is asked for finds a real change four times in five
_SMALLEST_LIFT = 0.01  # a smaller change is not worth planning for: it takes traffic in proportion to 1 / lift^2


@dataclass(frozen=True)
class Arms:
    """Along the last axis of every array, 0 is the control and 1 the version on trial."""

    totals: dict[str, Floats]
    weighted: dict[str, Floats]
    """[all groups of units and then each left out, arm]. A request is weighted by one over its arm's share at the time,
    so that a share raised on a busy day does not credit that day to the version."""
    units: dict[float, tuple[int, int]]
    """How many units there were under each share."""
    distinct_units: Floats
    span: tuple[float, float]

    @classmethod
    def of(cls, frames: Iterable[pl.DataFrame], requests: int) -> Arms:
        parts = 1 + requests // _REQUESTS_A_PART
        totals, sums, distinct = np.zeros((len(SUMS), 2)), np.zeros((len(SUMS), GROUPS, 2)), np.zeros(2)
        units: Counter[tuple[float, bool]] = Counter()
        times: list[float] = []
        for rows in regroup(frames, lambda rows: (rows["unit"] // GROUPS % parts).cast(pl.Int64).to_numpy(), parts):
            arm, group = rows["treated"].cast(pl.Int64).to_numpy(), (rows["unit"] % GROUPS).cast(pl.Int64).to_numpy()
            share, terms = rows["share"].to_numpy(), [rows[name].to_numpy() for name in SUMS]
            totals += [np.bincount(arm, term, 2) for term in terms]
            sums += sum_by(group, arm, 2, [term / np.where(arm, share, 1 - share) for term in terms])
            seen = rows.select("share", "treated", "unit").unique()
            units.update(
                {(set_to, treated): n for set_to, treated, n in seen.group_by("share", "treated").len().rows()}
            )
            distinct += np.bincount(seen.unique(["treated", "unit"])["treated"].cast(pl.Int64).to_numpy(), minlength=2)
            times += [*rows["time"].top_k(1), *rows["time"].bottom_k(1)]
        by_share = {share: (units[share, False], units[share, True]) for share, _ in sorted(units)}
        weighted = dict(zip(SUMS, map(leave_one_out, sums), strict=True))
        return cls(dict(zip(SUMS, totals, strict=True)), weighted, by_share, distinct, (min(times), max(times)))

    def per_request(self, name: str) -> Floats:
        return _ratio(self.weighted[name], self.weighted["requests"])

    def summary(self, arm: int) -> dict[str, Any]:
        totals = {name: float(self.totals[name][arm]) for name in ("revenue", "order_value")}
        counts = {name: int(self.totals[name][arm]) for name in ("requests", "impressions", "clicks", "conversions")}
        return {
            "units": int(self.distinct_units[arm]),
            **counts,
            **totals,
            "per_request": {name: interval(self.per_request(name)[:, arm]) for name in METRICS},
            "calibration": interval(_ratio(self.weighted["predicted"], self.weighted["predicted_clicked"])[:, arm]),
        }

    def difference(self, metric: str) -> Floats:
        """The version's figure for a request less the control's: on all units, then without each group."""
        return np.diff(self.per_request(metric))[:, 0]

    def share_check(self) -> dict[str, Any]:
        """Whether as many units got the version as each share says, by an exact binomial test.

        If not, requests were lost or filtered on one side, and the arms no longer hold the same kind of traffic.
        """
        periods = []
        for share, (control, treated) in self.units.items():
            total = control + treated
            tail = float(min(bdtr(treated, total, share), bdtr(control, total, 1 - share)))
            periods.append({"share": share, "observed": treated / total, "units": total, "p_value": min(2 * tail, 1.0)})
        return {"passed": all(one["p_value"] * len(periods) > _MISMATCH for one in periods), "periods": periods}

    def shortfall(self, metric: str) -> float:
        """How many times this traffic it would take before an interval can be trusted; under 1 if it can be."""
        requests = self.totals["requests"]
        events = float(self.totals[METRICS[metric]].sum() * requests.min() / requests.sum())
        return max(_FEWEST_UNITS / max(float(self.distinct_units.min()), 1), _FEWEST_EVENTS / max(events, 1))

    def sign(self, metric: str) -> int:
        """1 if the version is clearly ahead, -1 if it is clearly behind, and else 0."""
        return sign_of(interval(self.difference(metric))) if self.shortfall(metric) <= 1 else 0

    def traffic_needed(self, metric: str, lift: float | None) -> dict[str, Any]:
        """How much more it would take to show a change by the share `lift`, by default the one seen so far.

        Errors are taken to fall as the root of the traffic. They fall more slowly where the same units keep returning.
        """
        difference, level = self.difference(metric), float(self.per_request(metric)[0, 0])
        times = max(self.shortfall(metric), 1)
        if level > 0 and np.isfinite(difference).all():
            lift = lift or max(abs(float(difference[0])) / level, _SMALLEST_LIFT)
            times = max(times, ((T_95 + _Z_POWER) * float(standard_error(difference)) / (lift * level)) ** 2)
        else:
            lift = None  # with nothing to go by, only the least traffic that gives an interval is known
        more = times - 1
        requests, hours = self.totals["requests"].sum(), (self.span[1] - self.span[0]) / 3600
        return {"lift": lift, "more_requests": int(np.ceil(more * requests)), "more_hours": float(more * hours)}


def _ratio(above: Floats, below: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return above / np.where(below > 0, below, np.nan)
