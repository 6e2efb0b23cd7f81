"""From a torch network to an ONNX graph that is proven to agree with it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from topslot.errors import VersionError
from topslot.features.encoder import Encoder
from topslot.features.schema import Schema
from topslot.scorer import TOLERANCE, open_graph
from topslot.types import Arrays
from topslot.versions.manifest import GRAPH, WEIGHTS
from topslot_training.model.outcome import Servable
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
    outputs = list(torch_outputs(model, example))
    with _quiet():
        program = torch.onnx.export(
            model,
            kwargs={"inputs": tensors(example)},
            dynamic_shapes={"inputs": {name: {0: torch.export.Dim.DYNAMIC} for name in example}},
            input_names=list(example),
            output_names=outputs,
            dynamo=True,
            verbose=False,
        )
    assert program
    _tidy(program.model.graph, encoder.schema)
    program.save(folder / GRAPH, external_data=True)
    (folder / WEIGHTS).touch()
    session = open_graph(folder / GRAPH)
    for inputs, expected in zip(checks, answers, strict=True):
        for name, found in zip(outputs, session.run(outputs, inputs), strict=True):
            if not np.allclose(found, expected[name], rtol=TOLERANCE, atol=TOLERANCE):
                raise VersionError(
                    f"ONNX Runtime and torch disagree on {name} for {len(found)} rows; nothing was written"
                )
    return widths


def _tidy(graph: Any, schema: Schema) -> None:
    """Tracing makes all row counts one symbol, though a side may be a single shared row: name them apart.

    The exporter's notes go too, since they hold the paths of the machine that trained.
    """
    lists = {f"list{i}": "context" if f.context else "candidate" for i, f in enumerate(schema.fields) if f.bag}
    for value in graph.inputs:
        group, _, kind = value.name.partition("_")
        value.shape = value.shape.copy()
        value.shape[0] = f"{group}_length" if kind in ("tokens", "owners") else f"{lists.get(group, group)}_rows"
    graph.metadata_props.clear()
    for node in graph:
        node.metadata_props.clear()
        for value in node.outputs:
            value.shape = None
    for value in graph.outputs:
        value.shape = type(graph.inputs[0].shape)([None])


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about things that users cannot change, such as torchvision being absent."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
