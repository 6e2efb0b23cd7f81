"""Encoded rows as the wide model takes them."""

import numpy as np
import polars as pl

from topslot.features.encoder import Encoder, list_names
from topslot.features.schema import SIDES, Schema
from topslot.types import Arrays, Floats, Ints
from topslot_training.data.encoded import encode, inputs_of, with_inputs
from topslot_training.stats.effects.likelihood import Binomial
from topslot_training.stats.effects.posterior import Bag, Examples


def field_groups(schema: Schema) -> list[str]:
    return [
        f"field:{index}" if any(f.name == field.name for f in schema.fields[:index]) else f"field:{field.name}"
        for index, field in enumerate(schema.fields)
    ]


def encoded(encoder: Encoder, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with the graph's inputs in place of their features."""
    return with_inputs(rows.drop(pl.selectors.starts_with("feature:")), encode(encoder, rows))


def ids_and_numbers(inputs: Arrays, rows: int) -> tuple[Ints, Floats]:
    """Each as one matrix [row, column], with the context's columns first."""
    ids, numbers = (
        np.hstack([inputs.get(f"{side}_{kind}", np.empty((rows, 0), dtype)) for side in SIDES])
        for kind, dtype in (("ids", np.int32), ("numbers", np.float32))
    )
    return ids, numbers


def clicks_of(rows: pl.DataFrame, examination: Floats) -> Binomial:
    """The weights are a copy."""
    return Binomial(rows["label"].to_numpy(), rows["weight"].to_numpy().copy(), examination.astype(np.float32))


def examples_of(rows: pl.DataFrame, observed: Binomial) -> Examples:
    """`rows` are encoded, and oldest first."""
    inputs = inputs_of(rows)
    bags: list[Bag] = []
    while (names := list_names(len(bags)))[0] in inputs:
        bags.append(Bag(inputs[names[0]], inputs[names[2]].astype(np.int64)))
    time = rows["time"].to_numpy() if "time" in rows else None
    return Examples(bags, *ids_and_numbers(inputs, len(rows)), time, observed)
