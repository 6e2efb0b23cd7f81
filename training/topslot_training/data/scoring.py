"""A version's scores for rows of a file, through the scorer that the service uses."""

import numpy as np
import polars as pl

from topslot.scorer import Scorer
from topslot.types import Arrays
from topslot_training.config import Config, parse_config
from topslot_training.data.encoded import encode

_ROWS_A_CALL = 2048  # keeps a layer's output in the CPU's cache


def config_of(scorer: Scorer) -> Config:
    return parse_config(scorer.manifest.training["config"], f"version {scorer.version}")


def score_rows(scorer: Scorer, rows: pl.DataFrame) -> Arrays:
    """The graph's outputs, and `position_pctr` if the rows have a position."""
    found = []
    for part in rows.iter_slices(_ROWS_A_CALL) if len(rows) else [rows]:
        inputs = encode(scorer.encoder, part) if len(part) else {}
        outputs = scorer.run(inputs, len(part))
        if "position" in part:
            outputs["position_pctr"] = scorer.at_positions(inputs, outputs["pctr"], part["position"].to_numpy())
        found.append(outputs)
    return {name: np.concatenate([outputs[name] for outputs in found]) for name in found[0]}
