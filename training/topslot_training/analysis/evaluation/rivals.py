"""A version beside another model on the same rows, with paired intervals."""

from typing import Any, Literal

import numpy as np
import polars as pl

from topslot_training.stats.scorecard import FEWEST_CLICKS, MEASURES, Scorecard, sign_of, with_intervals
from topslot_training.stats.slices import Slice, SliceSums

type Verdict = Literal["better", "worse", "cannot tell"]

_SUBSETS = {
    "randomized": pl.col("randomized"),
    "unseen": pl.col("unseen"),
    "unseen_randomized": pl.col("unseen") & pl.col("randomized"),
}


class HeadToHead:
    """`column` holds the rival's probability at each row's position, or NaN. Both are judged where it has one.

    A model flatters itself on rows that it was trained on, so the verdict rests on those marked `unseen` alone.
    """

    def __init__(self, column: str) -> None:
        self._column = column
        self._mine, self._theirs = Scorecard(), Scorecard()
        self._subsets = SliceSums(list(_SUBSETS), [column])

    def add(self, rows: pl.DataFrame) -> None:
        rows = rows.select(
            "request", "position", "label", "weight", "position_pctr", "randomized", "unseen", self._column
        )
        rows = rows.drop_nans(self._column)
        self._mine.add(rows, rows["position_pctr"].to_numpy())
        self._theirs.add(rows, rows[self._column].to_numpy())
        for index, subset in enumerate(_SUBSETS.values()):
            some = rows.filter(subset)
            self._subsets.add(some, np.full(len(some), index))

    def summary(self) -> dict[str, Any]:
        """The rival's measures. `difference` is the version's log loss less the rival's, so below 0 is a win."""
        if not self._theirs.rows:
            return {"rows": 0, "verdict": "cannot tell"}
        differences = self._mine.against(self._theirs)
        subsets = {name: self._of(subset) for name, subset in self._subsets.slices().items()}
        return {
            "rows": self._theirs.rows,
            **with_intervals(self._theirs.estimates()),
            "difference": differences["log_loss"],
            "differences": {name: differences[name] for name in MEASURES},
            **{name: subsets.get(name) for name in _SUBSETS},
            "verdict": _verdict(subsets.get("unseen"), subsets.get("unseen_randomized")),
        }

    def _of(self, subset: Slice) -> dict[str, Any]:
        found = subset.summary()
        difference = found["differences"][self._column]
        theirs = found["log_loss"] - difference["value"]
        return {"rows": subset.rows, "clicks": found["clicks"], "log_loss": theirs, "difference": difference}


def _verdict(logged: dict[str, Any] | None, randomized: dict[str, Any] | None) -> Verdict:
    """All rows decide, unless the randomised ones, which no ranker has biased, clearly say the opposite."""
    overall, unbiased = (
        sign_of(some["difference"]) if some and some["clicks"] >= FEWEST_CLICKS else 0 for some in (logged, randomized)
    )
    if not overall or overall == -unbiased:
        return "cannot tell"
    return "better" if overall < 0 else "worse"
