"""`topslot evaluate`: the quality of a version on a labelled log."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot_training.analysis.evaluation.off_policy import evaluate_policy
from topslot_training.analysis.evaluation.outcomes import OutcomeCard
from topslot_training.config import Config, load_config
from topslot_training.data.joins.decisions import open_logs
from topslot_training.data.log import Log
from topslot_training.data.reading.files import LogFile, Sources
from topslot_training.data.scoring import config_of, score_rows
from topslot_training.methods.conversion.propensity import Propensities
from topslot_training.runtime.threads import in_parallel
from topslot_training.stats.scorecard import Scorecards

_DISPENSABLE = ("request", "time", "randomized", "conversion", "grade", "propensity", "weight", "impressions")


def evaluate(
    logs: Sources,
    models: str | Path,
    version: str | None = None,
    config: str | Path | Config | None = None,
    events: Sources | None = None,
    skip_bad_rows: bool = False,
) -> dict[str, Any]:
    """Columns play the parts that they did in training, unless `config` says otherwise."""
    scorer = Scorer.load(models, version)
    manifest, trained = scorer.manifest, config_of(scorer)
    given = trained.model_copy(update={"columns": load_config(config).columns}) if config else trained
    given = given.changed("reading", skip_bad_rows=skip_bad_rows)
    with open_logs(logs, events, given) as (files, opened, decisions):
        opened = _for_scoring(opened, files, lenient=config is None)
        top = 1 if decisions else manifest.training["top_position"]
        log = Log(files, opened, features=manifest.encoder.features, respell=manifest.encoder.respell, top=top)
        result = {"model": scorer.version, "method": manifest.method} | _measure(scorer, log)
        return result | ({"off_policy": evaluate_policy(scorer, decisions, skip_bad_rows)} if decisions else {})


def _for_scoring(config: Config, files: list[LogFile], lenient: bool) -> Config:
    """A test log may lack columns that only training needed."""
    columns = config.columns
    absent = [part for part in _DISPENSABLE if lenient and all(getattr(columns, part) not in f.columns for f in files)]
    if "time" in absent:
        config = config.changed("conversion", window_hours=None)
    return config.changed("columns", **dict.fromkeys([*absent, "ad", "query", "segment"]))


def _measure(scorer: Scorer, log: Log) -> dict[str, Any]:
    cards, beyond, outputs = Scorecards(), 0, scorer.manifest.outputs
    graded = log.config.columns.grade is not None
    output = "expected_grade" if graded else "pcvr"
    propensities = Propensities.of(log.config, max(log.clicks.sum() / log.views.sum(), 1e-6))
    outcomes = OutcomeCard(propensities, graded) if log.config.outcome and output in outputs else None
    for rows in in_parallel(lambda rows: rows.with_columns(**score_rows(scorer, rows)), log.batches()):
        known = rows.filter(pl.col("position_pctr").is_not_nan())
        beyond += len(rows) - len(known)
        cards.add(known, known["position_pctr"].to_numpy())
        if outcomes:
            known = log.matured(known)
            outcomes.add(known, known[output].to_numpy().astype(np.float64), known["position_pctr"].to_numpy())
    if not cards.logged.rows:
        raise LogError("every row is in a position that the model does not know")
    left_out = dict(log.findings.counts) | ({"rows below the last slot that the model knows": beyond} if beyond else {})
    return cards.summary() | {"conversion": outcomes and outcomes.summary(), "left_out": left_out}
