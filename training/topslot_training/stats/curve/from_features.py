"""The curve as what remains of position once the features have explained what they can.

It uses every click, so it is precise. But whatever the old ranker knew and the features do not passes for position.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from topslot.types import Floats
from topslot_training.data.log import Log
from topslot_training.stats.curve.evidence import Evidence, movement_wins, segments_in
from topslot_training.stats.curve.posterior import fit_curve
from topslot_training.stats.curve.wins import Wins, within_cells

_NO_CLICK_NOISE = 30.0  # expected clicks vary far less than real ones, so their win counts say this much more


def evidence_from_features(rows: pl.DataFrame, top_logit: Floats, segments: list[str]) -> Evidence:
    """Compares each slot's clicks with those that its ads would get at the top, by a model's `top_logit` [row]."""
    expected = np.maximum(rows["weight"].to_numpy() * expit(top_logit), 1e-12)
    relative = rows.with_columns(weight=expected, label=pl.col("weight") * pl.col("label") / expected)
    found = segments_in(
        relative.select(pl.selectors.by_name("position", "segment", "weight", "label", require_all=False)), segments
    )
    return Evidence({("features", name): within_cells(own, pl.lit(0), slots) for name, own, slots in found})


def unconfounded(evidence: Evidence, log: Log, rows: pl.DataFrame, top_logit: Floats) -> Evidence:
    """Takes out of the moving ads' win counts what the features explain.

    An ad moves up for the shopper whose history holds its brand, and a good new ad rises within its short life. Both
    make the curve look steeper. The same count is therefore made on the clicks that a model's `top_logit` [row] would
    bring if all slots were alike, and the curve that this seems to show is divided out.
    """
    rows = rows.drop(pl.selectors.starts_with("feature:")).with_columns(label=expit(top_logit))
    corrected = dict(evidence.wins)
    for name, own, slots in segments_in(rows, evidence.segments):
        if wins := evidence.wins.get(("movement", name)):
            seeming = fit_curve(movement_wins(log, own, np.zeros((slots, slots))).counts * _NO_CLICK_NOISE).mean
            seeming = np.pad(seeming, (0, len(wins.counts)), "edge")[: len(wins.counts)]
            corrected["movement", name] = Wins(wins.counts * np.exp((seeming[:, None] - seeming) / 2), wins.variance)
    return Evidence(corrected)
