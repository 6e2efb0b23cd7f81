"""Training by log loss alone. The rivals differ only in the Bypass that they pass here."""

from topslot_training.methods.click.fit import ClickFit, click_stage, new_network, plain_step
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan


def fit_plainly(data: Prepared, trainer: Trainer, bypass: Bypass) -> Plan[ClickFit]:
    log, network = data.log, new_network(data, trainer, bypass)
    parts = (data.encoded(data.unlearned(log.part(index)), bypass) for index in range(log.part_count))
    steps, held_out = [plain_step(network)], data.encoded(log.part(log.part_count), bypass)
    yield click_stage(data, trainer, network, steps, trainer.shuffled(parts, log.rows), held_out)
    return ClickFit(network, steps, held_out)
