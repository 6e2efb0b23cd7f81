"""A second version's scores for rows that were read for another."""

from collections.abc import Sequence

import polars as pl

from topslot.features.schema import Feature
from topslot.scorer import Scorer
from topslot_training.data.features import FeatureReader
from topslot_training.data.parsed import all_missing, feature_column
from topslot_training.data.reading.files import LogFile
from topslot_training.data.rows import Carried
from topslot_training.data.scoring import score_rows

AGAINST, AGAINST_PCTR = "against", "against_pctr"
"""The columns of the rows that hold its probability at the logged position, and in the top slot."""


class OtherVersion:
    """`beside` are the features that the rows have anyway."""

    def __init__(self, scorer: Scorer, beside: Sequence[Feature]) -> None:
        self.scorer, shared = scorer, {(f.name, f.kind) for f in beside}
        self._own = [f for f in scorer.manifest.encoder.features if (f.name, f.kind) not in shared]

    def columns(self, files: Sequence[LogFile], strict: bool = True) -> list[Carried]:
        """The features that only this version has, or that it reads as another kind.

        Unless `strict`, a column that the files lack and a bad value are missing, and stop nothing.
        """
        supplied = {name for table in self.scorer.manifest.encoder.tables for name in table.features}
        return [
            _carried(f, strict)
            for f in self._own
            if all(f.name in file.columns for file in files) or (strict and f.name not in supplied)
        ]

    def add_to(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each of its outputs, such as `against_pcvr`, and AGAINST."""
        own = rows.with_columns(
            self._column(rows, f).alias(feature_column(f.name)) for f in self.scorer.manifest.encoder.features
        )
        scores = score_rows(self.scorer, own)
        return rows.with_columns(
            pl.Series(AGAINST, scores.pop("position_pctr")),
            **{f"{AGAINST}_{name}": values for name, values in scores.items()},
        )

    def _column(self, rows: pl.DataFrame, feature: Feature) -> pl.Series:
        missing = all_missing(feature, len(rows))
        column = rows.get_column(
            f"against:{feature.name}" if feature in self._own else feature_column(feature.name), default=missing
        )
        usable = column.list.len() == feature.width if feature.form == "vector" else column.is_not_null()
        return column.zip_with(usable.fill_null(False), missing)


def _carried(feature: Feature, strict: bool) -> Carried:
    features = FeatureReader()
    return Carried(
        feature.name,
        f"against:{feature.name}",
        lambda reader, _: features.read(reader if strict else reader.lenient(), [feature])[0],
    )
