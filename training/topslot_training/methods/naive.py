"""Assumes that position has no effect."""

from topslot_training.fitting.loop import Plan
from topslot_training.job import Fit, Job
from topslot_training.methods.plain import fit_plainly
from topslot_training.networks.bypass import Bypass


def naive(job: Job) -> Plan[Fit]:
    return fit_plainly(job, Bypass(job.observed_ctrs))
