"""From a torch network to an ONNX graph that is proven to agree with it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from topslot.errors import VersionError
from topslot.features.encoder import Encoder
from topslot.features.schema import Schema
from topslot.scorer import PAIRING, TOLERANCE, open_graph
from topslot.types import Arrays
from topslot.versions.manifest import GRAPH
from topslot_training.model.outcome import Servable
from topslot_training.release.tracing import write_graph
from topslot_training.runtime.randomness import stream
from topslot_training.trainer.batches import tensors

_CHECKED_ROWS = (1, 2, 1000)


def sample_inputs(encoder: Encoder, values: dict[str, list[Any]], rows: int, shared: bool = False) -> Arrays:
    """Rows drawn from some values of each feature. With `shared`, the context is one row."""
    random = stream("checks", rows)
    drawn = {
        f.name: random.integers(len(values[f.name]), size=1 if shared and f.context else rows)
        for f in encoder.schema.features
    }
    return encoder.encode({name: [values[name][i] for i in picks] for name, picks in drawn.items()})


@torch.no_grad()
def torch_outputs(model: Servable, inputs: Arrays) -> Arrays:
    return {name: values.numpy() for name, values in model(tensors(inputs)).items()}


def export_graph(model: Servable, encoder: Encoder, values: dict[str, list[Any]], folder: Path) -> list[int]:
    """Prune `model` in place, write it, and check it against what it gave before. Returns the widths left."""
    ctrs = model.click.bypass.table[0]
    checks = [
        sample_inputs(encoder, values, rows, shared) | {"position_ctr": np.resize(ctrs, 1 if shared else rows)}
        for rows in _CHECKED_ROWS
        for shared in (True, False)
    ]
    answers = [torch_outputs(model, inputs) for inputs in checks]
    widths = model.click.prune()
    example = sample_inputs(encoder, values, 7) | {"position_ctr": np.resize(ctrs, 7)}
    write_graph(model, tensors(example), {name: _row_count(name, encoder.schema) for name in example}, folder)
    session = open_graph(folder / GRAPH)
    for inputs, expected in zip(checks, answers, strict=True):
        paired = inputs | {PAIRING: np.arange(len(inputs["position_ctr"]))}  # as many rows as the context has
        for name, found in zip(expected, session.run(list(expected), paired), strict=True):
            if not np.allclose(found, expected[name], rtol=TOLERANCE, atol=TOLERANCE):
                raise VersionError(
                    f"ONNX Runtime and torch disagree on {name} for {len(found)} rows; nothing was written"
                )
    return widths


def _row_count(name: str, schema: Schema) -> str:
    """A name for an input's first dimension. The sides' differ, since the context may be one shared row."""
    lists = {f"list{i}": "context" if f.context else "candidate" for i, f in enumerate(schema.fields) if f.bag}
    group, _, kind = name.partition("_")
    return f"{lists[group]}_{group}_length" if kind in ("tokens", "owners") else f"{lists.get(group, group)}_rows"
