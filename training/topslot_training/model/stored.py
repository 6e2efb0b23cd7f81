"""The click network's learned tensors under names of their own, which are part of the stored format."""

import numpy as np
import torch
from torch import Tensor

from topslot.errors import VersionError
from topslot.types import Arrays, Ints
from topslot_training.model.click import ClickNetwork

EMBEDDINGS, EMBEDDING_SQUARES = "embeddings", "embedding squares"


def layer_tensors(network: ClickNetwork) -> dict[str, Tensor]:
    """All but the tables. Within each module they are numbered in the order in which it makes them."""
    modules = {"linear": network.linear, "early": network.early, "backbone": network.backbone, "bypass": network.bypass}
    tensors = {f"{name} {i}": p.detach() for name, module in modules.items() for i, p in enumerate(module.parameters())}
    return tensors | {"level": network.level}


def _table_tensors(network: ClickNetwork) -> dict[str, Tensor]:
    table = network.embeddings.table if network.embeddings else None
    return {EMBEDDINGS: table.weight.detach(), EMBEDDING_SQUARES: table.squares} if table else {}


def stored_arrays(network: ClickNetwork) -> Arrays:
    """The wide model and the calibration are not among them: a warm start fits those again."""
    return {
        name: tensor.cpu().numpy().copy() for name, tensor in (layer_tensors(network) | _table_tensors(network)).items()
    }


def restore(network: ClickNetwork, stored: Arrays, new_rows: Ints) -> None:
    """`new_rows` says where each row of the stored vocabulary is in the network's, or -1."""
    layers, tables = layer_tensors(network), _table_tensors(network)
    if odd := sorted(stored.keys() ^ (layers | tables).keys()):
        raise VersionError(f"the stored network does not fit this one: only one of them has `{odd[0]}`")
    for name, target in layers.items():
        source = torch.from_numpy(np.array(stored[name]))
        grows = name.startswith("bypass") and source.shape[1:] == target.shape[1:]  # with the slots
        if source.shape != target.shape and not grows:
            raise VersionError(f"the stored `{name}` has the shape {list(source.shape)}, not {list(target.shape)}")
        (target[: len(source)] if grows else target).copy_(source[: len(target)] if grows else source)
    for name, target in tables.items():
        rows = new_rows[: len(stored[name])]
        kept = (rows >= 0) & (rows < len(target))
        target[rows[kept]] = torch.from_numpy(stored[name][kept]).to(target)
