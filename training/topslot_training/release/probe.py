"""A few typical rows: a version's check when it is loaded, the API's example, and where `explain` starts from."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from topslot.explanation import REFERENCES
from topslot.features.schema import Feature
from topslot.features.text import join, polynomial_hashes
from topslot_training.data.encoding import EMBEDDED_FROM
from topslot_training.data.kinds import column_kinds
from topslot_training.data.log import Log
from topslot_training.data.parsed import feature_column, to_parsed
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.runtime.randomness import stream

_UNSEEN = "never seen"
_ROWS_READ = 20_000
_ORDER = [4, 6, 1, 3, 7, 0, 5, 2]  # of a number's quantiles, so that the example's two rows are plain ones


def common_values(log: Log) -> dict[str, Counter[str]]:
    """For each feature of ids or words that the first file has, those that its first rows hold often.

    No rare value is among them, since that might identify someone.
    """
    file = log.files[0]
    features = [f for f in log.source.features if f.form in ("id", "bag") and f.name in file.columns]
    if not features:
        return {}
    batch = next(numbered_batches(file, [f.name for f in features]))[0].head(_ROWS_READ)
    reader, found = BatchReader(file, batch, Findings(), [f.name for f in features if f.respell]), {}
    for feature in features:
        cells = column_kinds()[feature.kind].cells(reader, feature.name).rename("text")
        tokens = cells.str.split(" ") if feature.form == "bag" and cells.dtype == pl.String else cells
        counts = (tokens.explode(empty_as_null=False) if feature.form == "bag" else tokens).value_counts()
        often = counts.filter(pl.col("count") >= EMBEDDED_FROM, pl.col("text") != "").sort(
            "count", "text", descending=True
        )
        found[feature.name] = Counter(dict(often.iter_rows()))
    return found


def spellings(common: Mapping[str, Counter[str]]) -> dict[str, dict[int, str]]:
    """The text of each of those values' hashes."""
    return {
        name: dict(zip(polynomial_hashes(join(list(texts))).tolist(), texts, strict=False))
        for name, texts in common.items()
    }


def probe_columns(log: Log, features: list[Feature], common: Mapping[str, Counter[str]]) -> dict[str, list[Any]]:
    """Typical values of each feature, then an unseen and a missing one. Those of a table are left to the table."""
    supplied = {name for table in log.source.tables for name in table.schema.features}
    return {
        f.name: [None] * (REFERENCES + 2)
        if f.name in supplied
        else [*_typical(log, f, common.get(f.name, Counter())), None]
        for f in features
    }


def _typical(log: Log, feature: Feature, common: Counter[str]) -> list[Any]:
    random = stream(f"probe {feature.name}")
    if feature.form in ("number", "vector"):
        values = to_parsed(feature, log.sample[feature_column(feature.name)].drop_nulls().head(1000)).values
        values = values if len(values) else np.zeros((1, *values.shape[1:]))
        if feature.form == "vector":  # each number from another row, so that it is nobody's own
            return [
                *random.permuted(values[random.integers(len(values), size=REFERENCES)], axis=0).round(4).tolist(),
                [1e3] * values.shape[1],
            ]
        return [
            *np.quantile(values.clip(-1e300, 1e300), (np.array(_ORDER) + 0.5) / REFERENCES, method="nearest").tolist(),
            1e30,
        ]
    texts, counts = list(common) or ["example"], np.array(list(common.values()) or [1])
    if feature.form == "id":  # spread over the values by their frequency, the commonest first
        places = (counts.cumsum() / counts.sum()).searchsorted((np.array([0, 4, 2, 6, 1, 5, 3, 7]) + 0.5) / REFERENCES)
        return [*(texts[place] for place in places), _UNSEEN]
    sizes = log.sample[feature_column(feature.name)].list.len().head(REFERENCES).to_numpy().clip(max=20)
    bags = [
        [texts[i] for i in random.choice(len(texts), size, p=counts / counts.sum())]
        for size in np.resize(sizes, REFERENCES)
    ]
    return [*bags, [_UNSEEN]] if feature.kind == "list" else [*map(" ".join, bags), _UNSEEN]
