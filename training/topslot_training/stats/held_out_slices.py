"""The slices that a version records about its held-out rows, chosen without being asked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from topslot.explanation import reference_columns
from topslot.features.text import join, polynomial_hashes
from topslot.scorer import Scorer
from topslot.types import Ints
from topslot_training.data.parsed import feature_column
from topslot_training.stats.scorecard import Interval
from topslot_training.stats.slices import MISSING, NEW_ADS, OTHER, Quantiles, SliceSums, summarise_slices

_MOST_CATEGORIES, _MOST_NUMBERS = 3, 2  # a report with more tables than these goes unread
_COVERED = (
    0.8  # a category makes slices if its typical values cover this share of the rows, as devices do and ads do not
)


def held_out_slices(scorer: Scorer, rows: pl.DataFrame, importance: dict[str, Interval]) -> dict[str, Any]:
    """As `evaluate` gives them: by new ads, and by the small categories and the numbers that matter most.

    `rows` are as `Log` gives them, with `position_pctr`. They may also have `new_ad`, and `against`, which is the
    current version's probability or NaN.
    """
    if not len(rows):
        return {}
    kinds = {f.name: f.kind for f in scorer.manifest.encoder.features}
    categories = list(_categories(scorer, rows, [name for name in importance if kinds[name] == "categorical"]))
    numbers = [_quantiles(rows, name) for name in importance if kinds[name] == "numeric"]
    ads = [(NEW_ADS, ["established", "new"], rows["new_ad"].cast(pl.Int64).to_numpy())] if "new_ad" in rows else []
    rivals = ["against"] if "against" in rows else []
    sums = {
        name: SliceSums(labels, rivals).add(rows, slices)
        for name, labels, slices in (*ads, *categories[:_MOST_CATEGORIES], *numbers[:_MOST_NUMBERS])
    }
    predicted, clicks = ((rows["weight"].cast(float) * rows[name]).sum() for name in ("position_pctr", "label"))
    return summarise_slices(sums, float(predicted) / float(clicks) if clicks else None)


def _categories(scorer: Scorer, rows: pl.DataFrame, names: list[str]) -> Iterator[tuple[str, list[str], Ints]]:
    """The rows hold only fingerprints, so the values are named from the version's typical rows."""
    for name in names:
        texts = sorted({str(value) for value in reference_columns(scorer)[name] if value} - {MISSING, OTHER})
        keys = polynomial_hashes(join([*texts, ""]))
        matches = rows[feature_column(name)].to_numpy()[:, None] == keys
        slices = np.where(matches.any(1), matches.argmax(1), len(keys))
        if matches.any(1).mean() >= _COVERED and slices.min() < slices.max():
            yield name, [*texts, MISSING, OTHER], slices


def _quantiles(rows: pl.DataFrame, name: str) -> tuple[str, list[str], Ints]:
    numbers = rows[feature_column(name)].to_numpy()
    quantiles = Quantiles.of(numbers)
    return name, quantiles.labels(), quantiles(numbers)
