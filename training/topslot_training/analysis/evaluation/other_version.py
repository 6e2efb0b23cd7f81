"""A second version's scores for the rows that were read for the first."""

import polars as pl

from topslot.features.schema import Feature
from topslot.scorer import Scorer
from topslot_training.data.rows import Carried, feature_column
from topslot_training.data.scoring import score_rows

AGAINST, AGAINST_PCTR = "against", "against_pctr"
"""The columns of the rows that hold its probability at the logged position, and in the top slot."""


class OtherVersion:
    def __init__(self, scorer: Scorer, beside: Scorer) -> None:
        self.scorer = scorer
        shared = {(f.name, f.kind) for f in beside.manifest.encoder.features}
        self.columns = [_carried(f) for f in scorer.manifest.encoder.features if (f.name, f.kind) not in shared]
        """The features that only this version has, or that it reads as another kind."""

    def add_to(self, rows: pl.DataFrame) -> pl.DataFrame:
        own = rows.with_columns(pl.col(c.alias).alias(feature_column(c.column)) for c in self.columns)
        scores = score_rows(self.scorer, own)
        return rows.with_columns(pl.Series(AGAINST, scores["position_pctr"]), pl.Series(AGAINST_PCTR, scores["pctr"]))


def _carried(feature: Feature) -> Carried:
    return Carried(feature.name, f"against:{feature.name}", lambda reader, _: reader.feature(feature))
