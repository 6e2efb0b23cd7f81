"""`topslot evaluate`: the quality of a version on a labelled log, by itself and beside other models."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot.versions.store import ModelStore
from topslot_training.analysis.evaluation.assessment import assess
from topslot_training.analysis.evaluation.baseline import BASELINE, LEVELLED, PositionLevels, baseline_column
from topslot_training.analysis.evaluation.off_policy import evaluate_policy
from topslot_training.analysis.evaluation.outcomes import OutcomeEvaluation
from topslot_training.analysis.evaluation.pages import bid_column
from topslot_training.analysis.evaluation.slice_columns import slice_column
from topslot_training.analysis.evaluation.slicing import new_ads, slicer_of
from topslot_training.config import Config, ConfigSource, Table, load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log
from topslot_training.data.other_version import AGAINST, OtherVersion
from topslot_training.data.parsed import feature_column
from topslot_training.data.reading.files import LogFile, Sources, find_sources
from topslot_training.data.scoring import config_of, score_rows
from topslot_training.data.table_stamps import StampedTable
from topslot_training.methods.conversion.clicks import late_conversions
from topslot_training.report.evaluation import evaluation
from topslot_training.report.printing import printed_by
from topslot_training.runtime.progress import say
from topslot_training.runtime.threads import in_parallel

_OF_CONVERSIONS = ("conversion_time", "value")
_DISPENSABLE = (
    "request",
    "time",
    "randomized",
    "conversion",
    *_OF_CONVERSIONS,
    "grade",
    "propensity",
    "weight",
    "impressions",
)


@printed_by(evaluation)
def evaluate(
    logs: Sources,
    models: str | Path,
    version: str | None = None,
    config: ConfigSource | None = None,
    events: Sources | None = None,
    skip_bad_rows: bool = False,
    *,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    baseline: str | None = None,
    against: str | None = None,
    by: str | Sequence[str] = (),
    bid: str | None = None,
) -> dict[str, Any]:
    """Columns play the parts that they did in training, unless `config` says otherwise.

    `baseline` is a column of another model's probabilities, `against` another version or `current`, and `by` the
    columns to slice by. `bid` is the column of bids for a click, by default `bid` if the log has one.
    """
    scorer = Scorer.load(models, version)
    rival = Scorer.load(models, None if against == "current" else against) if against else None
    other = OtherVersion(rival, scorer.manifest.encoder.features) if rival else None
    manifest, trained = scorer.manifest, config_of(scorer)
    given = (_read_as(load_config(config), trained) if config else trained).changed(
        "reading", skip_bad_rows=skip_bad_rows
    )
    with open_logs(logs, given, events, clicks, conversions) as joined:
        files, decisions = joined.files, joined.decisions
        opened = _for_scoring(joined.config, files, lenient=config is None)
        names = dict.fromkeys([by] if isinstance(by, str) else by)
        sliced = [slice_column(name, files[0], scorer, opened) for name in names]
        carried = [column.carried for column in sliced] + bid_column(bid, files, opened.columns)
        carried += other.columns(files) if other else []
        stamped = StampedTable.all_of(scorer, ModelStore(models).folder(scorer.version))
        log = read_log(
            files,
            opened.model_copy(update={"tables": _histories(opened, stamped)}),
            schema=manifest.encoder,
            supplied=scorer.encoder.supplied,
            amend={name: table.history_in for name, table in stamped.items()},
            top=1 if decisions else manifest.training["top_position"],
            carried=[*carried, baseline_column(baseline)] if baseline else carried,
        )
        rows = _ScoredRows(log, scorer, baseline, other, late_conversions(log, joined.join).until)
        slicers = [*new_ads(scorer, trained.columns.ad), *(slicer_of(c, log.sample, opened.columns) for c in sliced)]
        result = assess(rows, log.rows, rows.rivals, slicers, by_request=bool(opened.columns.request))
        if not result["rows"]:
            raise LogError("every row is in a position that the model does not know")
        if baseline:
            is_feature = any(f.name == baseline for f in manifest.encoder.features)
            result[BASELINE] |= {"column": baseline, "is_feature": is_feature}
        if other:
            result[AGAINST]["model"] = other.scorer.version
        if decisions:
            result["off_policy"] = evaluate_policy(scorer, decisions, skip_bad_rows)
    beyond = {"rows below the last slot that the model knows": count} if (count := log.rows - result["rows"]) else {}
    return {
        "model": scorer.version,
        "method": manifest.method,
        **result,
        "conversion": rows.outcomes.summary(),
        "left_out": (joined.join.left_out if joined.join else {}) | dict(log.findings.counts) | beyond,
    }


def _read_as(config: Config, trained: Config) -> Config:
    """The version's features, in a log that `config` describes. What it leaves unsaid stays as in training."""
    sections = config.model_fields_set & {"reading", "events", "tables"} | {"columns"}
    return trained.model_copy(update={name: said for name in sections if (said := getattr(config, name))})


def _for_scoring(config: Config, files: list[LogFile], lenient: bool) -> Config:
    """A test log may lack columns that only training needed."""
    columns = config.columns
    absent = [part for part in _DISPENSABLE if lenient and all(getattr(columns, part) not in f.columns for f in files)]
    if "conversion" in absent or "time" in absent:
        absent += _OF_CONVERSIONS
    if "time" in absent:
        config = config.changed("conversion", window_hours=None)
    return config.changed("columns", **dict.fromkeys([*absent, "ad", "query", "segment"]))


def _histories(config: Config, stamped: Mapping[str, StampedTable]) -> dict[str, Table]:
    """The tables with times. A version holds only their latest rows, which would be wrong for earlier impressions."""
    found = {}
    for name, table in config.tables.items():
        if table.time and config.columns.time and name in stamped and len(stamped[name].stamps):
            try:
                find_sources(table.path)
                found[name] = table
            except LogError as error:
                say(f"rows of any age get the latest values of table `{name}`; for their own, give --config: {error}")
    return found


class _ScoredRows:
    """The log's batches as `assess` wants them. Going through them also fills `outcomes`."""

    def __init__(
        self, log: Log, scorer: Scorer, baseline: str | None, other: OtherVersion | None, until: float | None
    ) -> None:
        self._log, self._scorer, self._other = log, scorer, other
        segment = scorer.manifest.curve.segment
        levels = PositionLevels.fit(log.batches(), baseline, segment and feature_column(segment)) if baseline else None
        self._levels = levels if len(log.views) > 1 else None
        self.rivals = [
            name for name, used in {BASELINE: baseline, LEVELLED: self._levels, AGAINST: other}.items() if used
        ]
        self.outcomes = OutcomeEvaluation(log, scorer, until)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for rows in in_parallel(self._score, self._log.batches()):
            self.outcomes.add(rows)
            yield rows

    def _score(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(**score_rows(self._scorer, rows), unseen=self._unseen()).drop_nans("position_pctr")
        rows = rows.with_columns(examination=self._examination())
        rows = self._levels.add_to(rows) if self._levels else rows
        return self._other.add_to(rows) if self._other else rows

    def _examination(self) -> pl.Expr:
        """By the measured curve. A version that is not held to it has its own idea of position, or none."""
        manifest = self._scorer.manifest
        if manifest.held:
            return (pl.col("position_pctr") / pl.col("pctr")).fill_nan(1)
        return pl.col("position").replace_strict({p.position: p.examination for p in manifest.curve.positions})

    def _unseen(self) -> pl.Expr:
        """Rows newer than any that either version was trained on. Without times, all but the training log itself."""
        manifests = [self._scorer.manifest, *([self._other.scorer.manifest] if self._other else [])]
        if self._log.span and (ends := [m.fitted_until for m in manifests if m.fitted_until is not None]):
            return pl.col("time") > max(ends)
        totals = [self._log.rows, *self._log.raw_ctrs.tolist()]
        return pl.lit(all([m.training["rows"], *m.training["raw_ctrs"]] != totals for m in manifests))
