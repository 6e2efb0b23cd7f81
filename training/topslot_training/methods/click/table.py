"""Each is a plan for the one loop; add one with a file and a row here."""

from collections.abc import Callable

from topslot_training.methods.click.adversarial import adversarial
from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.naive import naive
from topslot_training.methods.click.pal import pal
from topslot_training.methods.click.position_feature import position_feature
from topslot_training.methods.click.shallow_tower import shallow_tower
from topslot_training.methods.prepared import Prepared
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan

METHODS: dict[str, Callable[[Prepared, Trainer], Plan[ClickFit]]] = {
    "adversarial": adversarial,
    "naive": naive,
    "position-feature": position_feature,
    "pal": pal,
    "shallow-tower": shallow_tower,
}
