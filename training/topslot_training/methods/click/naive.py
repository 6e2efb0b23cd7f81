"""Assumes that position has no effect."""

from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.plain import fit_plainly
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan


def naive(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    return fit_plainly(data, trainer, Bypass(data.observed_ctrs))
