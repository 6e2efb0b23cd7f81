"""Assumes that position has no effect."""

from topslot_training.job import Fit, Job
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.model.bypass import Bypass
from topslot_training.trainer.loop import Plan


def naive(job: Job) -> Plan[Fit]:
    return fit_plainly(job, Bypass(job.observed_ctrs))
