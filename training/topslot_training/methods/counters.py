"""Finds running counters among the numbers, such as an ad's past CTR.

They retell the ad's own clicks, so the wide model leaves them out, and the network learns how they combine with it.
"""

import numpy as np
import polars as pl

from topslot.features.schema import Schema
from topslot_training.data.parsed import feature_column
from topslot_training.stats.curve.evidence import unit_of

_DRIFT = 0.8  # a running counter changes less from row to row than a shuffled one: below this ratio it counts as one
_FEWEST_REPEATS = 100
_MOST_ROWS = 100_000


def find_counters(schema: Schema, rows: pl.DataFrame) -> list[str]:
    """The candidate's numbers that drift over one ad's life. `rows` are oldest first."""
    names = [f.name for f in schema.of_form("number", context=False)]
    if not names or "time" not in rows or "ad" not in rows:
        return []
    rows = rows.select(unit_of(rows), *map(feature_column, names)).sort("unit", maintain_order=True).head(_MOST_ROWS)
    units = rows["unit"].rle_id().to_numpy()
    same_unit, sizes = units[1:] == units[:-1], np.bincount(units)

    def drifts(name: str) -> bool:
        ranks = rows[feature_column(name)].fill_null(-np.inf).rank().to_numpy()
        within_units = np.sum((ranks - (np.bincount(units, ranks) / sizes)[units]) ** 2)
        return bool(np.diff(ranks) ** 2 @ same_unit < 2 * _DRIFT * within_units)  # equal, for values in no order

    return sorted(filter(drifts, names)) if same_unit.sum() >= _FEWEST_REPEATS else []
