"""What an event shares with its row, as one 64-bit number."""

from collections.abc import Sequence
from functools import reduce

import polars as pl

from topslot.features.text import as_in_csv, fingerprints, pair_keys
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader


def keys_of(parts: Sequence[pl.Series], page_parts: int | None = None) -> dict[str, pl.Series]:
    """`key` from all of these texts, null if one is empty; and `page` from the first few, by default all.

    Both sides are respelled, since one may come from a CSV that writes 7 as `7.0`.
    """
    hashes = [fingerprints(as_in_csv(values.joined(text)))[: len(text)] for text in parts]
    key, page = (pl.Series(reduce(pair_keys, hashes[:count])) for count in (None, page_parts))
    incomplete = reduce(pl.Series.__or__, (text == "" for text in parts))
    return {"key": key.set(incomplete, None) if incomplete.any() else key, "page": page}


def key_texts(reader: BatchReader, names: Sequence[str]) -> list[pl.Series]:
    for name in names:
        reader.refuse_rounded_ids(name)
    return [reader.text(name) for name in names]
