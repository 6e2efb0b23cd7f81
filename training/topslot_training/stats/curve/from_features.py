"""The curve as what remains of position once the features have explained what they can.

It uses every click, so it is precise. But whatever the old ranker knew and the features do not passes for position.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from topslot.types import Floats
from topslot_training.stats.curve.evidence import OTHERS, Evidence
from topslot_training.stats.curve.wins import within_cells


def evidence_from_features(rows: pl.DataFrame, top_logit: Floats, segments: list[str]) -> Evidence:
    """Compares each slot's clicks with those that its ads would get at the top, by a model's `top_logit` [row]."""
    expected = np.maximum(rows["weight"].to_numpy() * expit(top_logit), 1e-12)
    segment = pl.when(pl.col("segment").is_in(segments)).then("segment").otherwise(pl.lit(OTHERS)) if segments else pl.lit(OTHERS)
    relative = rows.select("position", segment=segment, weight=expected, label=pl.col("weight") * pl.col("label") / expected)
    return Evidence(
        {
            ("features", str(name)): within_cells(own, pl.lit(0), int(own["position"].to_numpy().max()))
            for (name,), own in relative.group_by("segment", maintain_order=True)
        }
    )
