"""What a manifest says about a version's training. The service passes it on without looking inside."""

from importlib.metadata import version as release
from typing import Any

import numpy as np

from topslot.types import Record
from topslot.versions.manifest import Manifest
from topslot_training.config import Config
from topslot_training.data.log import Log
from topslot_training.methods.click.fit import WeightTrial
from topslot_training.methods.conversion.maturity import DelayRecord
from topslot_training.methods.state import History
from topslot_training.methods.training import Model
from topslot_training.release.gate.verdict import Verdict
from topslot_training.stats.effects.posterior import LEVEL, drift_of
from topslot_training.stats.scorecard import Interval, Scorecards
from topslot_training.trainer.loop import Trainer
from topslot_training.trainer.stage import Progress


class TrainingRecord(Record):
    """The manifest's `training`."""

    topslot: str
    config: dict[str, Any]
    seed: int
    warm_start: str | None
    """The version that training went on from."""
    rows: int
    """Those of this run."""
    span: tuple[float, float] | None
    """Of all rows, those of earlier warm starts too."""
    history: History
    top_position: int
    raw_ctrs: list[float]
    left_out: dict[str, int]
    table_digests: dict[str, int] = {}
    """They tell a later run whether a table's files have changed."""
    counters: list[str]
    matches: list[tuple[str, str]]
    pairs: list[tuple[str, ...]]
    variances: dict[str, float]
    half_life_days: float | None
    """Of the drift that moves scores most."""
    adversarial_weight: float | None = None
    weight_chosen_by: str | None = None
    weight_trials: list[WeightTrial] = []
    learned_held_out: bool
    stages: list[Progress]
    delay: DelayRecord | None = None
    propensities: dict[str, Any] | None = None
    served_widths: list[int] = []
    importance: dict[str, Interval] = {}
    slices: dict[str, Any] = {}
    gate: Verdict | None = None


def record_of(model: Model, trainer: Trainer, config: Config, new: Log, parent: str | None) -> TrainingRecord:
    """`config` is the user's own, and `new` this run's rows."""
    data, outcomes, structure = model.data, model.outcomes, model.data.structure
    drifting = max(
        set(structure.half_lives) - {LEVEL}, key=lambda field: structure.variance(drift_of(field)), default=None
    )
    return TrainingRecord(
        topslot=release("topslot"),
        config=config.model_dump(),
        seed=trainer.seed,
        warm_start=parent,
        rows=new.rows,
        span=data.history.span,
        history=data.history,
        top_position=new.top,
        raw_ctrs=new.raw_ctrs.tolist(),
        left_out=new.findings.counts,
        table_digests={table.schema.name: table.digest for table in new.source.tables},
        counters=data.counters,
        matches=data.schema.matches,
        pairs=data.schema.pairs,
        variances=structure.variances,
        half_life_days=drifting and structure.half_lives[drifting] / 86400,
        learned_held_out=model.learned_held_out,
        stages=trainer.stages,
        delay=outcomes and outcomes.delay and DelayRecord.of(outcomes.delay),
        propensities=model.outcome_card and model.outcome_card.summary()["propensities"],
        **(dict(model.adversary) if model.adversary else {}),
    )


def metrics_of(model: Model) -> dict[str, Any]:
    """On the held-out rows, before they were learned. The gate checks that the exported version is at least as good."""
    clicks = Scorecards().add(model.held_out, model.held_out["unseen"].to_numpy()).summary()
    return clicks | ({"conversion": model.outcome_card and model.outcome_card.summary()} if model.outcomes else {})


def history_of(manifest: Manifest) -> History:
    if manifest.format > 1:
        return History(**manifest.training["history"])
    rows, until = manifest.training["rows"], manifest.fitted_until
    return History(rows, rows, rows * float(np.mean(manifest.training["raw_ctrs"])), (until, until) if until else None)
