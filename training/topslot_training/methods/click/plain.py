"""Training by log loss alone. The rivals differ only in the Bypass that they pass here."""

from torch import Tensor

from topslot_training.job import Fit, Job, log_loss
from topslot_training.model.bypass import Bypass
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan
from topslot_training.trainer.step import Step


def fit_plainly(job: Job, bypass: Bypass) -> Plan[Fit]:
    network, held_out = job.network(bypass), job.held_out(bypass)

    def losses(batch: Batch) -> Tensor:
        return log_loss(network(batch.inputs), batch.label)

    steps = [Step(lambda batch: batch.mean(losses(batch)), network)]
    yield job.stage("clicks", steps, job.shuffled(job.parts(bypass)), held_out, losses)
    return Fit(network, steps, held_out)
