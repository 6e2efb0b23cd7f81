"""Checks that need no other version: the exported scores are numbers, fit the clicks, and are as good as reported."""

from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.release.gate.verdict import Case
from topslot_training.stats.losses import log_loss
from topslot_training.stats.scorecard import Interval, group_of, interval, leave_one_out, sum_by

FEWEST_EVENTS = 30  # clicks or conversions. On fewer, no figure means much.
_MISCALIBRATED = 2.0  # held-out rows are the newest, and a real change can put them off by less than this
_NOTABLE_CALIBRATION = 0.05  # a smaller move of the level by randomised pages is not worth a word
_WORSE_THAN_ONE_RATE = 0.005
_WORSE_THAN_REPORTED = 0.02
_LEAST_SLOPE = 0.5  # of the clicks on the scores. A sound model has 1, and one of shuffled rows 0.
_SLOPE_DEVIATIONS = 4.0


def levelled(rows: pl.DataFrame, probability: Floats) -> Floats:
    """Scaled to the rows' clicks. Calibration on randomised pages moves the level from the ranked rows' on purpose."""
    weight = rows["weight"].to_numpy().astype(float)
    scaled: Floats = probability * ((weight @ rows["label"].to_numpy() + 0.5) / (weight @ probability + 0.5))
    return scaled.clip(max=1)


class LossGap(NamedTuple):
    """One log loss less another, with its paired interval, and that other loss."""

    difference: Interval
    theirs: float

    @property
    def share(self) -> float:
        return (self.difference["value"] or 0) / self.theirs

    def clearly_above(self, share: float) -> bool:
        """The gap exceeds this share of their loss, and even the low end of its interval is half of that."""
        return self.share > share and (self.difference["low"] or 0) > share / 2 * self.theirs


def loss_gap(rows: pl.DataFrame, mine: Floats, theirs: Floats, label: str = "label") -> LossGap:
    weight = rows["weight"].to_numpy().astype(float)
    losses = [log_loss(rows[label].to_numpy(), probability.astype(float)) for probability in (mine, theirs)]
    sums = sum_by(group_of(rows), np.zeros(len(rows), np.int64), 1, [weight, weight * (losses[0] - losses[1])])
    views, gap = leave_one_out(sums[..., 0].T).T
    with np.errstate(invalid="ignore", divide="ignore"):
        return LossGap(interval(gap / views), float(np.average(losses[1], weights=weight)))


def check_sanity(case: Case, rows: pl.DataFrame, outputs: list[str]) -> None:
    """`rows` are held out, with the exported version's outputs beside `unseen` and `uncalibrated`."""
    if not all(rows[name].is_finite().all(ignore_nulls=False) for name in (*outputs, "unseen")):
        case.failures.append("some of its scores are not numbers")
        return
    weight, unseen = rows["weight"].to_numpy().astype(float), rows["uncalibrated"].to_numpy()
    if max((rows["label"] > 0).sum(), unseen.sum()) < FEWEST_EVENTS:
        case.evidence.append("the held-out rows have too few clicks to check its calibration")
        return
    predicted, clicks = weight @ unseen, weight @ rows["label"].to_numpy()
    served, reported = rows["position_pctr"].to_numpy(), rows["unseen"].to_numpy()
    said = f"{weight @ reported:,.0f} clicks predicted on {len(rows):,} held-out rows that have {clicks:,.0f}"
    if abs(np.log(weight @ reported / predicted)) > _NOTABLE_CALIBRATION:
        said += f". Randomised pages moved that from {predicted:,.0f}, to suit the ads that the ranker does not show"
    if max(predicted, clicks) > _MISCALIBRATED * min(predicted, clicks):
        case.doubts.append(f"its calibration is off: {said}")
    else:
        case.evidence.append(said)
    if loss_gap(rows, unseen, np.full(len(rows), predicted / weight.sum())).clearly_above(_WORSE_THAN_ONE_RATE):
        case.doubts.append("it is clearly worse than predicting one rate for every held-out row")
    if (gap := loss_gap(rows, levelled(rows, served), levelled(rows, reported))).clearly_above(_WORSE_THAN_REPORTED):
        case.failures.append(
            f"as exported, its log loss on the held-out rows is {gap.share:.0%} above the one that training measured"
        )
    else:
        case.evidence.append("as exported, it is at least as good on those rows as reported")
    _check_ranking(case, rows)


def _check_ranking(case: Case, rows: pl.DataFrame) -> None:
    """Within each position, higher scores must bring more clicks, about in proportion."""
    weight, label, slot = rows["weight"].to_numpy().astype(float), rows["label"].to_numpy(), rows["position"].to_numpy()
    views, predicted, clicks = (
        np.bincount(slot, weight * v)[slot] for v in (1, rows["uncalibrated"].to_numpy(), label)
    )
    lift = (rows["uncalibrated"].to_numpy() * views / np.maximum(predicted, 1e-12) - 1) * clicks / views
    if (claimed := weight @ lift**2) > 0:
        terms = weight * lift * (label - clicks / views)
        slope, error = terms.sum() / claimed, np.sqrt(np.sum(terms**2)) / claimed
        if slope < _LEAST_SLOPE and 1 - slope > _SLOPE_DEVIATIONS * error:
            case.doubts.append(
                f"on the newest rows, its higher scores bring only "
                f"{max(slope, 0):.0%} of the extra clicks that they promise"
            )
