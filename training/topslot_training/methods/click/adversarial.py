"""The default. Assumes that a slot multiplies the probability of a click by the measured curve.

Base + Prediction + Bypass, trained against a Bias net (Moore et al. 2018), with three changes: the
Bypass is held to the curve, Base stands on an exact wide model, and randomised pages calibrate
the result. With `bypass = "free"` it is the method as published.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from topslot_training.methods.click.adversary import adversarial_steps
from topslot_training.methods.click.effects import fit_effects, serve_wide
from topslot_training.methods.click.fit import Adversary, ClickFit, add_embeddings, click_stage, new_network, plain_step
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
_LAYER_EPOCHS, _LAYER_ROWS = 12, 2_000_000  # the layers settle within this many epochs, or within this many rows
_ADVERSARIAL_EPOCHS = 2
_LAYERS_GAIN, _EMBEDDINGS_GAIN = 0.0015, 0.01
"""The shares of the held-out loss that the layers, and then the embeddings, must save.

A smaller gain comes mostly from learning which ads the old ranker chose, and harms the scores of all the others.
Counters are exempt, since only the layers can use them.
"""


class _Collector:
    """Takes this rank's shards of the training parts as they come, for the shuffle, for calibration and for trials."""

    def __init__(self, data: Prepared, trainer: Trainer) -> None:
        self._data, self.shuffler = data, trainer.shuffler(data.log.rows)
        self._randomized = self._latest = pl.DataFrame()

    def __call__(self, shard: pl.DataFrame) -> None:
        group = self._data.log.group
        self.shuffler.add(self._data.unlearned(shard))
        self._randomized = _tail([self._randomized, shard.filter("randomized")], group.share_of(_RANDOMIZED_ROWS))
        self._latest = _tail([self._latest, shard], group.share_of(_TRIAL_ROWS))

    def randomized(self) -> pl.DataFrame:
        return self._data.log.group.unshard(self._randomized)

    def latest(self) -> pl.DataFrame:
        return self._data.log.group.unshard(self._latest)


def _tail(frames: list[pl.DataFrame], rows: int) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal").tail(rows)


def adversarial(data: Prepared, trainer: Trainer) -> Plan[ClickFit]:
    collected, wide = _Collector(data, trainer), None
    if data.config.training.bypass == "held":
        network = new_network(data, trainer, HeldBypass(data.observed_ctrs[0] * examination_table(data.curve)), True)
        wide, held_out = fit_effects(data, network.bypass, collected)
        serve_wide(data, network, wide.before_held_out)
    else:
        network = new_network(data, trainer, FreeBypass(data.observed_ctrs))
        for index in range(data.log.part_count):
            collected(data.encoded(data.log.shard(index)[0], network.bypass))
        held_out = data.encoded(data.log.part(data.log.part_count), network.bypass)
    rows, randomized = collected.shuffler.finish(), pl.concat([collected.randomized(), held_out.filter("randomized")])
    stated = stated_weight(data, network, held_out, randomized)
    weight = stated.adversarial_weight if stated else 0.0
    steps = yield from _learn(data, trainer, network, weight, rows, held_out)
    fit = ClickFit(network, steps, held_out, wide, randomized if wide else randomized.clear(), stated)
    if stated:
        return fit
    if not steps:
        reason = "the wide model is served alone, so there are no layers to hide position from"
        return replace(fit, adversary=Adversary(adversarial_weight=0.0, weight_chosen_by=reason))
    adversary = yield from choose_weight(data, trainer, network, collected.latest(), held_out, randomized)
    if weight := adversary.adversarial_weight:
        steps = adversarial_steps(data, network, weight)
        yield Stage("clicks, against the adversary", steps, rows, 1)
    return replace(fit, steps=steps, adversary=adversary)


def _learn(
    data: Prepared, trainer: Trainer, network: ClickNetwork, weight: float, rows: ShuffledRows, held_out: pl.DataFrame
) -> Plan[list[Step]]:
    """Returns the steps with which the network is to go on, which are none if the wide model is best left alone."""
    searches = not (data.earlier or data.config.training.epochs) and len(held_out) > 0
    if network.with_wide and data.earlier:
        if network.is_untrained and not (data.counters or weight):
            return []  # layers that the earlier version had no use for stay out
    elif network.with_wide:
        if searches and not weight:
            return (yield from _train_what_helps(data, trainer, network, rows, held_out))
        add_embeddings(data, network)
    steps = adversarial_steps(data, network, weight)
    if searches and weight:  # an adversary raises the loss on logged rows by design, so that cannot say when to stop
        yield Stage("clicks", steps, rows, _ADVERSARIAL_EPOCHS)
    else:
        yield click_stage(data, trainer, network, steps, rows, held_out)
    return steps


def _train_what_helps(
    data: Prepared, trainer: Trainer, network: ClickNetwork, rows: ShuffledRows, held_out: pl.DataFrame
) -> Plan[list[Step]]:
    """Beside a wide model, embeddings can add only interactions, and they overfit long before the layers are done.

    So the layers go first, and each of the two is kept only if it helps on the held-out rows.
    """

    def stage(name: str, **changes: Any) -> Stage:
        return replace(click_stage(data, trainer, network, [plain_step(network)], rows, held_out), name=name, **changes)

    epochs = max(1, min(_LAYER_EPOCHS, _LAYER_ROWS // rows.count))
    layers = stage("clicks, without embeddings", epochs=epochs, least_gain=_LAYERS_GAIN)
    if data.counters:
        layers = replace(layers, held_out_loss=None, least_gain=0.0)
    yield layers
    add_embeddings(data, network)
    if network.embeddings:
        embeddings = stage("clicks", least_gain=_EMBEDDINGS_GAIN)
        if (yield embeddings).best:
            return list(embeddings.steps)
    network.embeddings = None
    return [] if network.is_untrained else list(layers.steps)
