"""The default. Assumes that a slot multiplies the probability of a click by the measured curve.

Base + Prediction + Bypass, trained against a Bias net (Moore et al. 2018), with three changes: the
Bypass is held to the curve, Base stands on an exact wide model, and randomised pages calibrate
the result. With `bypass = "free"` it is the method as published.
"""

from dataclasses import replace

import polars as pl

from topslot_training.methods.click.adversary import adversarial_steps
from topslot_training.methods.click.effects import fit_effects, serve_wide
from topslot_training.methods.click.fit import ClickFit, add_embeddings, click_stage, new_network
from topslot_training.methods.click.weight import choose_weight, stated_weight
from topslot_training.methods.prepared import Prepared, examination_table
from topslot_training.model.bypass import FreeBypass, HeldBypass
from topslot_training.model.click import ClickNetwork
from topslot_training.trainer.batches import ShuffledRows
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Plan, Stage
from topslot_training.trainer.step import Step

_RANDOMIZED_ROWS = 100_000
_TRIAL_ROWS = 60_000  # of the latest, on which adversarial weights are tried
_LAYER_EPOCHS, _LAYER_ROWS = 6, 2_000_000  # the layers settle within this many epochs, or within this many rows
_ADVERSARIAL_EPOCHS = 2
_EMBEDDINGS_GAIN = 0.01
"""The share of the held-out loss that embeddings must save. For less, they mostly harm ads that were never shown."""


class _Collector:
    """Takes the training parts as they come, for the shuffle, for calibration and for trials."""

    def __init__(self, data: Prepared, trainer: Trainer) -> None:
        self._data, self.shuffler = data, trainer.shuffler(data.log.rows)
        self.randomized = self.latest = pl.DataFrame()

    def __call__(self, part: pl.DataFrame) -> None:
        self.shuffler.add(self._data.unlearned(part))
        self.randomized = pl.concat([self.randomized, part.filter("randomized")], how="diagonal").tail(_RANDOMIZED_ROWS)
        self.latest = pl.concat([self.latest, part], how="diagonal").tail(_TRIAL_ROWS)


def adversarial(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    collected, wide = _Collector(data, trainer), None
    if data.config.training.bypass == "held":
        network = new_network(data, trainer, HeldBypass(data.observed_ctrs[0] * examination_table(data.curve)), True)
        wide, held_out = fit_effects(data, network.bypass, collected)
        serve_wide(data, network, wide.before_held_out)
    else:
        network = new_network(data, trainer, FreeBypass(data.observed_ctrs))
        for index in range(data.log.part_count):
            collected(data.encoded(data.log.part(index), network.bypass))
        held_out = data.encoded(data.log.part(data.log.part_count), network.bypass)
    rows, randomized = collected.shuffler.finish(), pl.concat([collected.randomized, held_out.filter("randomized")])
    stated = stated_weight(data, network, held_out, randomized)
    steps = yield from _train(data, trainer, network, stated.adversarial_weight if stated else 0.0, rows, held_out)
    fit = ClickFit(network, steps, held_out, wide, randomized if wide else randomized.clear(), stated)
    if stated:
        return fit
    adversary = yield from choose_weight(data, trainer, network, collected.latest, held_out, randomized)
    if weight := adversary.adversarial_weight:
        steps = adversarial_steps(data, network, weight)
        yield Stage("clicks, against the adversary", steps, rows, 1)
    return replace(fit, steps=steps, adversary=adversary)


def _train(
    data: Prepared, trainer: Trainer, network: ClickNetwork, weight: float, rows: ShuffledRows, held_out: pl.DataFrame
) -> Plan[list[Step]]:
    """Beside a wide model, embeddings can add only interactions, and they overfit long before the layers are done.

    So unless the config sets the epochs, the layers go first, and embeddings are kept only if they then help.
    """
    searches = not (data.config.training.epochs or data.earlier) and len(held_out) > 0
    steps = adversarial_steps(data, network, weight)
    if searches and network.with_wide:
        epochs = max(1, min(_LAYER_EPOCHS, _LAYER_ROWS // rows.count))
        stage = click_stage(data, trainer, network, steps, rows, held_out)
        yield replace(stage, name="clicks, without embeddings", epochs=epochs)
    if network.with_wide and not data.earlier:
        add_embeddings(data, network)
        if searches and not network.embeddings:
            return steps
    with_embeddings = adversarial_steps(data, network, weight)
    stage = click_stage(data, trainer, network, with_embeddings, rows, held_out)
    if (
        weight and searches
    ):  # an adversary raises the loss on logged rows by design, so that loss cannot say when to stop
        stage = replace(stage, held_out_loss=None, epochs=_ADVERSARIAL_EPOCHS)
    elif searches and network.with_wide:
        stage = replace(stage, least_gain=_EMBEDDINGS_GAIN)
    if not (yield stage).best and stage.least_gain:
        network.embeddings = None
        return steps
    return with_embeddings
