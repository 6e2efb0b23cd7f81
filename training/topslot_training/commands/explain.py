"""`topslot explain`: the same rows in the same order, with their scores and each feature's part in them."""

from pathlib import Path
from typing import overload

import numpy as np
import polars as pl

from topslot.explanation import BASE, column_of, explain_parsed
from topslot.scorer import Scorer
from topslot.types import Arrays
from topslot_training.commands.predict import annotate
from topslot_training.data.encoded import completed
from topslot_training.data.reading.files import Sources


@overload
def explain(rows: Sources, models: str | Path, out: None = None, version: str | None = None) -> pl.DataFrame: ...
@overload
def explain(rows: Sources, models: str | Path, out: str | Path, version: str | None = None) -> int: ...
def explain(
    rows: Sources, models: str | Path, out: str | Path | None = None, version: str | None = None
) -> pl.DataFrame | int:
    """As `predict`, plus `base_logit` and each `contribution_FEATURE`. They add up to the logit of `pctr`."""
    scorer = Scorer.load(models, version)
    added = [BASE, *(column_of(feature.name) for feature in scorer.manifest.encoder.features)]

    def contributions(some: pl.DataFrame) -> Arrays:
        if not len(some):
            return dict.fromkeys(added, np.empty(0))
        parsed = completed(scorer.encoder, some)
        return explain_parsed(scorer, parsed, scorer.run(scorer.encoder.assemble(parsed), len(some))["pctr"])

    return annotate(rows, scorer, out, added, contributions)
