"""Fits the wide half of Base: first the numbers, then each id's effect as the log goes by.

Every row is handed on with the effects as they stood *before* it. The deep half therefore learns
how far to trust them, and how they combine with running counters, without seeing a row's own click.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor

from topslot.types import Arrays, Floats, Ints
from topslot_training.data.encoding import matrices
from topslot_training.data.rows import feature_column
from topslot_training.job import SEARCH_ROWS, Job, log_loss
from topslot_training.model.click import ClickNetwork, Content
from topslot_training.stats.curve.measure import unit_of
from topslot_training.stats.effects.beliefs import Beliefs, regress
from topslot_training.stats.effects.solver import Observations
from topslot_training.trainer.batches import Batch, inputs_of, with_inputs
from topslot_training.trainer.loop import Plan
from topslot_training.trainer.step import Step

_REFITTED_ROWS = 1_000_000
_REPETITION = {"unit": 0.04, "ad": 0.02}
_DRIFT = 0.8
_FEWEST_REPEATS = 100


def observations(job: Job, network: ClickNetwork, rows: pl.DataFrame, offset: Floats | float) -> Observations:
    seen = inputs_of(rows)["position_ctr"] / network.bypass.table[0, 0]
    return Observations(rows["label"].to_numpy(), rows["weight"].to_numpy() * job.mean_weight, seen, offset)


def find_counters(job: Job, rows: pl.DataFrame) -> set[str]:
    """Numbers that drift over one ad's life, as a running CTR does. They retell the ad's own clicks."""
    names = [f.name for f in job.encoding.schema.select("numeric")]
    if not names or "time" not in rows or "ad" not in rows:
        return set()
    rows = rows.select(unit_of(rows), "time", *map(feature_column, names)).sort("unit", "time")
    units = rows["unit"].rle_id().to_numpy()
    again, sizes, counters = units[1:] == units[:-1], np.bincount(units), set()
    if again.sum() < _FEWEST_REPEATS:
        return set()
    for name in names:
        ranks = rows[feature_column(name)].fill_null(-np.inf).rank().to_numpy()
        spread = np.sum((ranks - (np.bincount(units, ranks) / sizes)[units]) ** 2)
        if np.diff(ranks) ** 2 @ again < 2 * _DRIFT * spread:  # equal, for values in no order
            counters.add(name)
    return counters


def _novelty(job: Job, rows: pl.DataFrame) -> pl.Series | float:
    """Weights with a mean of 1. An ad's thousandth row repeats its own quirks, and says little about the numbers."""
    if "ad" not in rows:
        return 1.0
    views = rows.select(unit_of(rows), "ad", "weight")
    earlier = sum(
        share * (pl.col("weight").cum_sum().over(key) - pl.col("weight")) for key, share in _REPETITION.items()
    )
    novelty = views.select(1 / (1 + earlier * job.log.clicks.sum() / job.total_weight)).to_series()
    return (novelty * views["weight"].sum() / novelty.dot(views["weight"])).cast(pl.Float32)


def fit_numbers(job: Job, network: ClickNetwork) -> Plan[dict[str, Any]]:
    """Fit what the numbers say on the latest rows. Returns the counters, and how much each field's ids differ."""
    base = network.base
    raw = job.log.latest(SEARCH_ROWS if job.searches else SEARCH_ROWS // 3)
    counters, rows = find_counters(job, raw), job.encoded(raw, network.bypass)
    novelty = _novelty(job, raw)
    del raw
    static = np.array([name not in counters for side in base.sides for name in side.numbers], np.bool_)
    if static.any() and job.searches:
        base.content = content = Content(base.sides, counters).to(job.device)
        level = base.wide.bias.detach()

        def losses(batch: Batch) -> Tensor:
            return log_loss(network.bypass((content(batch.inputs) + level).squeeze(1), batch.inputs), batch.label)

        step = Step(lambda batch: batch.mean(losses(batch)), content, rate=1e-2)
        yield job.stage(
            "numbers",
            [step],
            job.shuffled(rows.with_columns(pl.col("weight") * novelty)),
            job.held_out(network.bypass),
            losses,
        )
        content.requires_grad_(False)
    ids, numbers = matrices(inputs_of(rows), len(rows))
    start = [*[0.0] * len(static), base.wide.bias.item()]
    seen = observations(job, network, rows, _without_ids(job, network, rows, start))
    found = regress(ids, numbers[:, static], seen, rounds=6 if job.searches else 3)
    slopes = np.zeros(len(static), np.float32)
    slopes[static] = found.slopes
    base.wide.add(base.on_numbers(slopes), found.intercept)
    prior = [*slopes.tolist(), base.wide.bias.item()]
    return {"counters": sorted(counters), "effect_variances": found.variances.tolist(), "wide_prior": prior}


def _without_ids(job: Job, network: ClickNetwork, rows: pl.DataFrame, prior: list[float]) -> Floats:
    """The logit of rows whose ids are all new. `prior` holds a slope for each number, then the intercept."""
    logits: Floats = matrices(inputs_of(rows), len(rows))[1] @ np.array(prior[:-1], np.float32) + prior[-1]
    if content := network.base.content:
        logits += job.apply(lambda batch: content(batch.inputs).squeeze(1), rows)
    return logits


def with_effects(job: Job, network: ClickNetwork, notes: dict[str, Any]) -> Iterator[pl.DataFrame]:
    """Each part of the log in time order, the held-out one last. The network's effects learn from it meanwhile."""
    shared, table = job.encoding.schema.id_width(context=True), network.base.tables.effects.cpu()
    beliefs = Beliefs(table.numpy(), np.array(notes["effect_variances"]), job.encoding.fallbacks)
    # Beliefs keep no covariances between ids, so a log that is small enough is refitted from its start each time.
    start = beliefs.table.copy() if job.searches and job.log.rows <= _REFITTED_ROWS else None
    past: list[tuple[Ints, Observations]] = []
    for index, rows in enumerate(job.parts(network.bypass, held_out=True)):
        ids = matrices(inputs_of(rows), len(rows))[0]
        seen = observations(job, network, rows, _without_ids(job, network, rows, notes["wide_prior"]))
        before = beliefs.table.take(ids, axis=0)
        if start is None:
            beliefs.absorb(ids, seen, rounds=2 if job.searches else 1)
        else:
            past.append((ids, seen))
            beliefs.table[:] = start
            beliefs.absorb(np.concatenate([p[0] for p in past]), Observations.join([p[1] for p in past]), rounds=3)
        if index == job.log.part_count:
            network.base.tables.effects = table.to(job.device)
        sides = {"context_effects": before[:, :shared], "candidate_effects": before[:, shared:]}
        inputs: Arrays = {name: e.reshape(len(rows), 2 * e.shape[1]) for name, e in sides.items() if e.shape[1]}
        if notes["counters"]:
            inputs["earliness"] = np.full(len(rows), _earliness(index, job.log.part_count), np.float32)
        yield with_inputs(rows, inputs)


def _earliness(index: int, last: int) -> float:
    """About how much less the effects know at this part than at the last."""
    return 8 / (index + 3) - 8 / (last + 3)
