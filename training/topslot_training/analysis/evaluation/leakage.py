"""How much of a row's position can be read from Z_A by a fresh probe."""

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.methods.click.adversary import bias_errors, bias_step, new_bias_net
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.stats.scorecard import GROUPS, group_of, leave_one_out
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan, Stage

_PROBE_ROWS = 60_000
_PROBE_EPOCHS = 12  # a probe that has not converged understates the leakage


def probe_leakage(data: Prepared, trainer: Trainer, network: ClickNetwork, rows: pl.DataFrame) -> Plan[Floats]:
    """The share of b's variance explained on half the held-out requests, after learning on the other half.

    It is given for all of those requests, and then without each group of them.
    """
    rows = rows.head(_PROBE_ROWS)
    half = pl.col("request") // 1024 % 2 == 0
    fitted, scored = rows.filter(half), rows.filter(~half)
    if min(len(fitted), scored["position"].n_unique()) < 2:
        return np.full(1 + GROUPS, np.nan)
    probe = new_bias_net(data, network)
    yield Stage(
        "leakage probe",
        [bias_step(probe, network)],
        trainer.shuffled([fitted], len(fitted)),
        _PROBE_EPOCHS,
        batch_size=512,
    )
    weight, b = scored["weight"].to_numpy().astype(float), probe.b.cpu().numpy()[scored["position"].to_numpy()]
    errors = trainer.apply(bias_errors(probe, network), scored), (b - weight @ b / weight.sum()) ** 2
    probed, blind = (leave_one_out(np.bincount(group_of(scored), weight * e, GROUPS).astype(float)) for e in errors)
    return 1 - probed / np.maximum(blind, 1e-12)
