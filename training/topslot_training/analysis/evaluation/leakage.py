"""How much of a row's position can be read from Z_A by a fresh probe."""

import polars as pl

from topslot_training.methods.click.adversary import bias_errors, bias_step, new_bias_net
from topslot_training.methods.prepared import Prepared
from topslot_training.model.click import ClickNetwork
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan, Stage

_PROBE_ROWS = 60_000
_PROBE_EPOCHS = 12  # a probe that has not converged understates the leakage


def probe_leakage(data: Prepared, trainer: Trainer, network: ClickNetwork, rows: pl.DataFrame) -> Plan[float | None]:
    """The share of b's variance explained on half the held-out requests, after learning on the other half."""
    rows = rows.head(_PROBE_ROWS)
    half = pl.col("request") // 1024 % 2 == 0
    fitted, scored = rows.filter(half), rows.filter(~half)
    if min(len(fitted), scored["position"].n_unique()) < 2:
        return None
    probe = new_bias_net(data, network)
    yield Stage(
        "leakage probe",
        [bias_step(probe, network)],
        trainer.shuffled([fitted], len(fitted)),
        _PROBE_EPOCHS,
        batch_size=512,
    )
    weight, b = scored["weight"].to_numpy(), probe.b.cpu().numpy()[scored["position"].to_numpy()]
    blind = weight @ (b - weight @ b / weight.sum()) ** 2
    return float(1 - weight @ trainer.apply(bias_errors(probe, network), scored) / max(blind, 1e-12))
