"""How much a version's scores depend on each feature."""

import numpy as np
import polars as pl

from topslot.explanation import logit_of
from topslot.scorer import Scorer
from topslot_training.data.parsed import feature_column
from topslot_training.data.scoring import score_rows
from topslot_training.stats.scorecard import GROUPS, Interval, group_of, interval, leave_one_out

_ROWS = 2000  # each is scored once for every feature; this many give an importance to within about 3% of itself


def feature_importance(scorer: Scorer, rows: pl.DataFrame) -> dict[str, Interval]:
    """For each feature, largest first: how far the logit of pctr moves on average when a row gets another's value.

    `rows` are held-out rows as `Log` gives them. Their clicks play no part, which keeps the figures steady where
    clicks are rare.
    """
    if len(rows) < 2:
        return {}
    rows = rows.sample(min(len(rows), _ROWS), shuffle=True, seed=0).drop("position", strict=False)
    before = logit_of(score_rows(scorer, rows)["pctr"])
    others, group = np.roll(np.arange(len(rows)), 1), group_of(rows)
    counts = leave_one_out(np.bincount(group, minlength=GROUPS).astype(float)).clip(1)
    moves = {}
    for feature in scorer.manifest.encoder.features:
        swapped = rows.with_columns(rows[feature_column(feature.name)].gather(others))
        moved = np.abs(logit_of(score_rows(scorer, swapped)["pctr"]) - before)
        moves[feature.name] = leave_one_out(np.bincount(group, moved, GROUPS).astype(float)) / counts
    return {name: interval(moves[name]) for name in sorted(moves, key=lambda name: -moves[name][0])}
