"""The last resort: the curve as what remains of position once the features have explained what they can."""

import numpy as np
import polars as pl
from scipy.special import expit

from topslot_training.data.encoding import Encoding, encode, matrices
from topslot_training.data.log import PART_ROWS, Log
from topslot_training.stats.curve.contests import within_cells
from topslot_training.stats.curve.posterior import Posterior, fit_curve
from topslot_training.stats.effects.beliefs import regress
from topslot_training.stats.effects.solver import Observations


def curve_from_features(log: Log, encoding: Encoding, slots: int) -> Posterior:
    """Fit ids, numbers and position together; then compare a slot's clicks with its ads' at the top."""
    rows = log.latest(2 * PART_ROWS)
    ids, numbers = matrices(encode(encoding.encoder, rows), len(rows))
    slot = rows["position"].to_numpy().astype(np.int64) - 1
    label, weight = rows["label"].to_numpy(), rows["weight"].to_numpy()
    depth = np.log1p(slot)
    found = regress(ids, np.column_stack([numbers, depth]), Observations(label, weight), rounds=4, free=1)
    expected = weight * expit(found.logits - found.slopes[-1] * depth)
    relative = rows.select("position", weight=expected, label=weight * label / expected)
    return fit_curve(within_cells(relative, pl.lit(0), slots).evidence)
