"""Judges a version as it was exported, through the scorer that the service uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from topslot.features.encoder import Encoder
from topslot.features.text import mixed, salt_of
from topslot.scorer import Scorer
from topslot.types import Ints
from topslot_training.data.log import Log
from topslot_training.data.other_version import AGAINST, OtherVersion
from topslot_training.data.parsed import feature_column
from topslot_training.data.scoring import score_rows
from topslot_training.methods.training import Model
from topslot_training.release.current import Current
from topslot_training.release.gate import comparison
from topslot_training.release.gate.sanity import check_sanity
from topslot_training.release.gate.verdict import Case, Verdict
from topslot_training.stats.checks import Finding
from topslot_training.stats.held_out_slices import held_out_slices
from topslot_training.stats.importance import feature_importance
from topslot_training.stats.scorecard import Interval

_JUDGED_ROWS = 100_000
_ALL_BUT_ROUNDING = 0.9999
_SLICE_WORSE = 0.05  # in log loss. A slice is small, so only a large loss on it is worth a day's delay.


@dataclass(frozen=True)
class Judgement:
    """The verdict, and what else was measured on the exported version on the way."""

    verdict: Verdict
    importance: dict[str, Interval]
    slices: dict[str, Any]


def judge(
    scorer: Scorer, model: Model, recent: pl.DataFrame, current: Current | None, findings: list[Finding]
) -> Judgement:
    """`scorer` has the `model` as exported. The versions' scores are compared on the `recent` rows, which are many."""
    case, log, history = Case(against=current.manifest.version if current else None), model.data.log, model.data.history
    held_out = model.held_out if current else _with_new_ads(model)
    rows = _scored(held_out.tail(_JUDGED_ROWS), scorer, current, log)
    check_sanity(case, rows.filter(pl.col("position_pctr").is_not_nan()), list(scorer.manifest.outputs))
    importance, sliced = feature_importance(scorer, rows), rows.with_columns(position_pctr="unseen")
    if current and not case.failures:
        rows = rows.with_columns(fair=_is_fair(rows, log, current))
        sliced = sliced.with_columns(_against_on_equal_terms(rows))
        comparison.compare_losses(case, rows, current, history)
        recent = _scored(recent, scorer, current, log)
        uncalibrated = float(rows["uncalibrated"].sum()) / float(rows["unseen"].sum()) if len(rows) else 1.0
        comparison.compare_levels(case, recent, scorer.manifest, current.manifest, uncalibrated)
        comparison.compare_ads(case, recent, _ad_column(log))
        if "unseen_pcvr" in rows and "pcvr" in current.manifest.outputs:
            comparison.compare_conversions(case, rows)
    elif not current:
        case.evidence.append("there is no current version to compare it with")
    slices = held_out_slices(scorer, sliced, importance)
    _check_slices(case, slices)
    return Judgement(case.verdict(findings), importance, slices)


def _scored(rows: pl.DataFrame, scorer: Scorer, current: Current | None, log: Log) -> pl.DataFrame:
    rows = rows.with_columns(**score_rows(scorer, rows))
    if not current:
        return rows
    ad = _ad_column(log)
    rows = OtherVersion(current.scorer, log.source.features).add_to(rows)
    if ad is None:
        return rows
    return rows.with_columns(new_ad=_vocabulary_rows(current.scorer.encoder, rows[ad]) < 0)


def _with_new_ads(model: Model) -> pl.DataFrame:
    """The held-out rows. With no current version, an ad is new if it has no other rows."""
    rows, encoding = model.held_out, model.data.encoding
    if (ad := _ad_column(model.data.log)) is None:
        return rows
    places = _vocabulary_rows(encoding.encoder, rows[ad])
    views = pl.Series(np.where(places < 0, 0, encoding.counts[places]))
    return rows.with_columns(new_ad=pl.col("weight").sum().over(ad) > _ALL_BUT_ROUNDING * views)


def _vocabulary_rows(encoder: Encoder, ads: pl.Series) -> Ints:
    """-1 for an ad that it does not know."""
    return encoder.vocabulary.lookup(mixed(ads.to_numpy(), salt_of(ads.name.removeprefix(feature_column("")))), -1)


def _ad_column(log: Log) -> str | None:
    """The config's ad, or else the candidate's category that has most values."""
    features = [f.name for f in log.source.features if f.form == "id" and not f.context]
    chosen = [name for name in features if name == log.config.columns.ad] or features
    return max(map(feature_column, chosen), key=lambda column: log.sample[column].n_unique(), default=None)


def _is_fair(rows: pl.DataFrame, log: Log, current: Current) -> pl.Series:
    """Whether the current version has not learned each row. Without times, one shared request casts doubt on all."""
    if log.span and current.manifest.fitted_until is not None:
        return rows["time"] > current.manifest.fitted_until
    own = log.sample.filter(~pl.col("replayed"))["request"]
    overlaps = not len(current.replay) or own.is_in(current.replay["request"].implode()).any()
    return ~rows["replayed"] & (not overlaps)


def _against_on_equal_terms(rows: pl.DataFrame) -> pl.Series:
    """The current version's probability at the new one's level, on the rows that are fair."""
    known = rows.filter("fair", pl.col(AGAINST).is_not_nan())
    scale = float(known["unseen"].sum()) / float(known[AGAINST].sum()) if len(known) else 1.0
    return pl.Series(AGAINST, np.where(rows["fair"], (rows[AGAINST].to_numpy() * scale).clip(max=1), np.nan))


def _check_slices(case: Case, slices: dict[str, Any]) -> None:
    for column, found in slices.items():
        for label, one in found.items():
            if (
                AGAINST in one["worse"]
                and (worse := one["differences"][AGAINST]["value"] / one["log_loss"]) > _SLICE_WORSE
            ):
                case.doubts.append(
                    f"where {column} is {label}, its log loss is {worse:.0%} above the current version's"
                )
