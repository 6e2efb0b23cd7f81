"""How much of a row's position can be read from Z_A by a fresh probe."""

import polars as pl

from topslot_training.job import Job
from topslot_training.methods.click.adversary import BiasNet
from topslot_training.model.click import ClickNetwork
from topslot_training.trainer.loop import Plan, Stage

_PROBE_ROWS = 60_000
_PROBE_EPOCHS = 12


def probe_leakage(job: Job, network: ClickNetwork, rows: pl.DataFrame) -> Plan[float | None]:
    """The share of b's variance explained on half the held-out requests, after learning on the other half."""
    rows = rows.head(_PROBE_ROWS)
    half = pl.col("request") // 1024 % 2 == 0
    fitted, scored = rows.filter(half), rows.filter(~half)
    if min(len(fitted), scored["position"].n_unique()) < 2:
        return None
    probe = BiasNet(job, network)
    yield Stage("leakage probe", [probe.step()], job.shuffled(fitted), _PROBE_EPOCHS, batch_size=512)
    weight, b = scored["weight"].to_numpy(), probe.b.cpu().numpy()[scored["position"].to_numpy()]
    blind = weight @ (b - weight @ b / weight.sum()) ** 2
    return float(1 - weight @ job.apply(probe.squared_errors, scored) / max(blind, 1e-12))
