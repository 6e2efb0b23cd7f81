"""The last resort: the curve as what remains of position once the features have explained what they can."""

import numpy as np
import polars as pl
from scipy.special import expit

from topslot.types import Floats
from topslot_training.stats.curve.posterior import CurvePosterior, fit_curve
from topslot_training.stats.curve.wins import within_cells


def curve_from_features(rows: pl.DataFrame, top_logit: Floats, slots: int) -> CurvePosterior:
    """Compares each slot's clicks with those that its ads would get at the top, by a model's `top_logit` [row]."""
    expected = np.maximum(rows["weight"].to_numpy() * expit(top_logit), 1e-12)
    relative = rows.select("position", weight=expected, label=pl.col("weight") * pl.col("label") / expected)
    return fit_curve(within_cells(relative, pl.lit(0), slots).effective)
