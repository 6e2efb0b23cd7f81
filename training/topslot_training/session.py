"""What `train` and `compare` share: from a log to a Job, and from a method's name to its held-out quality."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import torch

from topslot.cpus import cpu_limit
from topslot.errors import ConfigError, LogError
from topslot.types import Floats
from topslot_training.analysis.evaluation.outcomes import OutcomeCard
from topslot_training.config import Config
from topslot_training.data.encoding import fit_encoding
from topslot_training.data.leaks import refuse_leaks
from topslot_training.data.log import Log
from topslot_training.job import SEARCH_ROWS, Fit, Job
from topslot_training.methods.click.calibration import calibrate
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.conversion.task import Task
from topslot_training.model.outcome import OutcomeTower, Servable
from topslot_training.release.warm_start import Earlier
from topslot_training.runtime.progress import say
from topslot_training.stats.curve.from_features import curve_from_features
from topslot_training.stats.curve.measure import collect_evidence, decide
from topslot_training.stats.scorecard import Scorecards
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Stage, Trainer

_STEPS_AN_EPOCH = 150
_UNITS_A_THREAD = 1 << 18
"""Rows times hidden units. On less, threads gain little, and on a busy machine they mostly wait for each other."""


def check_request(config: Config, methods: Sequence[str], conversion_methods: Sequence[str], seed: int) -> None:
    """What can be refused before a row is read."""
    for names, table in ((methods, list(METHODS)), (conversion_methods, list(CONVERSION_METHODS))):
        if unknown := [name for name in names if name not in table]:
            raise ConfigError(f"there is no method `{unknown[0]}`; choose from {', '.join(table)}")
    if conversion_methods and not config.outcome:
        raise ConfigError("a conversion method needs columns.conversion or columns.grade in the config")
    features, segment = config.features, config.columns.segment
    if not features.declared():
        raise ConfigError("the config lists no features")
    if segment and not (segment in features.categorical and segment in features.context):
        raise ConfigError(f"columns.segment is `{segment}`, so list it in features.categorical and features.context")
    if seed < 0:
        raise ConfigError("the seed cannot be negative")


def pick_device(name: str) -> torch.device:
    torch.set_num_threads(min(torch.get_num_threads(), cpu_limit()))
    if name == "cpu":
        return torch.device(name)
    if name.partition(":")[0] != "cuda":
        raise ConfigError(f"there is no device `{name}`; choose cpu or cuda")
    if not torch.cuda.is_available():
        raise ConfigError("--device cuda needs a GPU and a CUDA build of torch, and this machine lacks one of them")
    device = torch.device(name if ":" in name else f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
    torch.cuda.set_device(device)
    return device


@dataclass
class HeldOut:
    """A method's click probabilities on the held-out rows, at their logged positions."""

    rows: pl.DataFrame
    served: Floats
    uncalibrated: Floats

    def scorecards(self) -> Scorecards:
        return Scorecards().add(self.rows, self.served)


def _outcome(model: Servable, batch: Batch) -> torch.Tensor:
    return model.forward(batch.inputs)["expected_grade" if model.grades else "pcvr"]


class Session:
    def __init__(self, log: Log, seed: int, device: torch.device, earlier: Earlier | None = None) -> None:
        log.require_clicks()
        refuse_leaks(log)
        say(f"{log.rows:,} rows, {log.clicks.sum():,.0f} clicks, {len(log.views)} positions")
        with ThreadPoolExecutor(2 if log.group.size == 1 else 1) as pool:  # ranks must exchange in one order
            fitting = pool.submit(fit_encoding, log, earlier.encoding if earlier else None)
            self.evidence = pool.submit(collect_evidence, log, earlier.evidence() if earlier else None).result()
        encoding = fitting.result()
        if earlier and len(log.views) == 1:  # these rows say nothing about it
            curve = earlier.manifest.curve
        else:
            curve = decide(log, self.evidence, lambda slots: curve_from_features(log, encoding, slots))
        shown = ", ".join(f"{point.examination:.2f}" for point in curve.positions[:8])
        say(f"position curve: {shown}{', ...' * (len(curve.positions) > 8)}. {curve.note}")
        self.job = Job(log, encoding, curve, seed, device, earlier)
        automatic = 32 * int(np.clip(log.rows / _STEPS_AN_EPOCH / log.group.size / 32, 1, 128))
        batch_size = log.config.training.batch_size or automatic
        threads = max(1, batch_size * log.config.network.hidden[0] // _UNITS_A_THREAD)
        self.trainer = Trainer(batch_size, self.job.total_weight, seed, device, log.group, threads)

    def fit_clicks(self, method: str) -> tuple[Fit, HeldOut]:
        """Train on all but the held-out rows, and predict those."""
        job = self.job
        torch.manual_seed(job.seed)
        fit = self.trainer.follow(METHODS[method](job))
        network, earlier = fit.network, deepcopy(fit.network.calibration)
        if fit.randomized is not None:
            calibrate(job, network, fit.randomized)
        served = job.apply(lambda batch: network(batch.inputs), fit.held_out).clip(max=1)
        plain = (
            job.apply(lambda b: network(b.inputs, calibrated=False), fit.held_out) if network.calibration else served
        )
        network.calibration = earlier
        return fit, HeldOut(fit.held_out, served, plain.clip(max=1))

    def finish(self, fit: Fit) -> None:
        """Let the network learn from the held-out rows too, which are the newest."""
        if len(fit.held_out):
            self.trainer.run(Stage("the newest rows", fit.steps, self.job.shuffled(fit.held_out), 1))
        if fit.randomized is not None:
            calibrate(self.job, fit.network, pl.concat([fit.randomized, fit.held_out.filter("randomized")]))

    def fit_outcomes(self, task: Task, method: str) -> OutcomeTower:
        torch.manual_seed(self.job.seed)
        return self.trainer.follow(CONVERSION_METHODS[method](task))

    def try_outcomes(self, fit: Fit, methods: Sequence[str]) -> dict[str, OutcomeCard]:
        """Train each method on the parts before the last that has conversions, and score it on that one."""
        job, log = self.job, self.job.log
        last = log.part_count
        while last and log.span and not len(log.matured(log.part(last, ["time"]))):
            last -= 1
        first = max(0, last - max(1, 2 * SEARCH_ROWS * log.part_count // log.rows))
        try:
            task = Task(job, fit.network, range(first, max(last, 1)))
        except LogError:  # too few conversions to spare any
            return {}
        rows = task.encoded(last)
        click_chance, rows = task.click_chance(rows), rows.with_columns(pl.col("weight") * job.mean_weight)
        cards = {}
        for method in methods if last and len(rows) else ():
            model = Servable(fit.network, self.fit_outcomes(task, method), task.grades)
            predicted = job.apply(partial(_outcome, model), rows)
            cards[method] = OutcomeCard(task.propensities.afresh(), bool(task.grades)).add(
                rows, predicted, click_chance
            )
        return cards
