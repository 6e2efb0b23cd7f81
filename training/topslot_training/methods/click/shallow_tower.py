"""A small tower on position and device adds to the logit, with position hidden on a tenth of the rows.

The device is the config's `segment`, if it has one. The paper serves with position hidden; here it
is the top slot, to give a top-slot probability (Zhao et al. 2019).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import AdditiveBypass
from topslot_training.model.layers import Inputs, dropout_mask, output_layer
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan

_HIDDEN_SHARE = 0.1  # as in the paper: it stops the model from leaning on position too much
_WIDTH = 16
_MOST_DEVICES = 12


class ShallowTower(AdditiveBypass):
    """`devices` are rows of the vocabulary, looked for in one column of the context's ids."""

    devices: Tensor

    def __init__(self, ctrs: np.ndarray, device_column: int | None = None, devices: Sequence[int] = ()) -> None:
        super().__init__(ctrs)
        self._column = device_column
        padded = np.full(_MOST_DEVICES, -1)
        padded[: len(devices)] = devices
        self.register_buffer("devices", torch.from_numpy(padded), persistent=False)
        self.by_slot = nn.Embedding(len(ctrs) + 1, _WIDTH)
        self.by_device = nn.Linear(_MOST_DEVICES, _WIDTH)
        self.output = output_layer(_WIDTH)

    def shift(self, inputs: Inputs) -> Tensor:
        slot = self.slot(inputs)
        if self.training:
            slot = slot.masked_fill(dropout_mask(slot, _HIDDEN_SHARE), len(self.ctrs))
        hidden = self.by_slot(slot)
        if self._column is not None:
            hidden = hidden + self.by_device((inputs["context_ids"][:, self._column, None] == self.devices).float())
        shift: Tensor = self.output(hidden.relu()).squeeze(1)
        return shift


def shallow_tower(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    schema, segment = data.schema, data.config.columns.segment
    if segment is None:
        return fit_plainly(data, trainer, ShallowTower(data.observed_ctrs))
    column = [f.name for f in schema.of_form("id", context=True)].index(segment)
    field = [field.features for field in schema.fields].index((segment,))
    known = data.earlier.encoding if data.earlier else data.encoding  # a warm start keeps its devices, in their order
    devices = data.encoding.rows_of(known)[np.flatnonzero(known.fields == field)[:_MOST_DEVICES]]
    return fit_plainly(data, trainer, ShallowTower(data.observed_ctrs, column, devices.tolist()))
