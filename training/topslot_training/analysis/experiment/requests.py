"""The decisions of a split, as one row for each request with what it earned."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, NamedTuple

import polars as pl

from topslot.api.bids import VIEWS_PER_CPM
from topslot.api.requests import BidType
from topslot.errors import LogError
from topslot_training.data.joins.decisions import ShownPage
from topslot_training.data.spill import SpillFile

SUMS = ("requests", "impressions", "clicks", "revenue", "conversions", "order_value", "predicted", "predicted_clicked")
"""`predicted` is the clicks that the version expected, and `predicted_clicked` those that came in the same slots."""

_SCHEMA = {"unit": pl.UInt64, "treated": pl.Boolean, "share": pl.Float64, "time": pl.Float64} | dict.fromkeys(
    SUMS, pl.Float64
)
_REQUESTS_A_FRAME = 1 << 14  # they wait as Python objects, which take far more memory than a frame's columns


class Trial(NamedTuple):
    """A split, whatever its share. Raising the share keeps every treated unit treated, so the trial goes on."""

    control: str
    version: str
    by: str | None


class Requests:
    """Parked on disk, trial by trial."""

    def __init__(self, decisions: Iterable[ShownPage]) -> None:
        self._spill, self._numbers = SpillFile(), dict[Trial, int]()
        self._newest: dict[Trial, float] = {}
        self.counts: Counter[str] = Counter()
        for some in batched(self._rows(decisions), _REQUESTS_A_FRAME, strict=False):
            frame = pl.DataFrame(some, {"trial": pl.Int64} | _SCHEMA, orient="row")
            self._spill.scatter(frame.drop("trial"), frame["trial"].to_numpy())

    def _rows(self, decisions: Iterable[ShownPage]) -> Iterator[tuple[Any, ...]]:
        for decision in decisions:
            if (split := decision.record.split) is None:
                self.counts["requests from outside any split"] += 1
                continue
            trial = Trial(split.control, split.version, split.by)
            self._newest[trial] = max(self._newest.get(trial, 0), decision.time)
            number = self._numbers.setdefault(trial, len(self._numbers))
            yield number, split.unit, split.treated, split.share, decision.time, *_earned(decision)

    def choose(self, version: str | None) -> Trial:
        """The latest trial, or the latest of `version`. The others are counted as left out."""
        if not self._numbers:
            raise LogError("none of these decisions was made during a split: start one with `topslot models split`")
        if not (trials := [trial for trial in self._numbers if version in (None, trial.version)]):
            tried = ", ".join(sorted({trial.version for trial in self._numbers}))
            raise LogError(f"no split in these decisions tried {version}; they tried {tried}")
        chosen = max(trials, key=self._newest.__getitem__)
        for other in self._numbers.keys() - {chosen}:
            what = f"requests of another split, between {other.control} and {other.version}"
            self.counts[what] += self.count(other)
        return chosen

    def count(self, trial: Trial) -> int:
        return self._spill.sizes[self._numbers[trial]]

    def frames(self, trial: Trial) -> Iterator[pl.DataFrame]:
        return self._spill.pieces(self._numbers[trial])


def _earned(decision: ShownPage) -> tuple[float, ...]:
    """The values of SUMS. An ad that the service did not price, as after /score, earns nothing that is known."""
    record, shown = decision.record, decision.response.ranked
    clicks = revenue = conversions = order_value = predicted = predicted_clicked = 0.0
    for ad, outcome in zip(shown, decision.outcomes, strict=True):
        by_views = record.bid_types is not None and record.bid_types[record.ids.index(ad.id)] is BidType.CPM
        clicks += outcome["click"]
        conversions += outcome["conversion"]
        order_value += outcome["value"] or 0.0
        if ad.price > 0:
            revenue += ad.price / VIEWS_PER_CPM if by_views else ad.price * outcome["click"]
        if (expected := ad.pctr if ad.position == 1 else ad.position_pctr) is not None:
            predicted += expected
            predicted_clicked += outcome["click"]
    return 1.0, len(shown), clicks, revenue, conversions, order_value, predicted, predicted_clicked
