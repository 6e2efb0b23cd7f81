"""Whether a new version may take over from the current one."""

import numpy as np
import polars as pl

from topslot.errors import VersionError
from topslot.features.schema import Feature
from topslot.scorer import Scorer
from topslot.types import Floats
from topslot.versions.manifest import read_manifest
from topslot.versions.store import ModelStore
from topslot_training.config import Config
from topslot_training.data.reading.files import LogFile
from topslot_training.data.rows import FEATURE_TYPES, feature_column
from topslot_training.data.scoring import score_rows
from topslot_training.runtime.progress import say
from topslot_training.session import HeldOut
from topslot_training.stats.scorecard import Scorecard

_FEWEST_CLICKS = 30
_WORSE_BY = 0.005
_JUMP = 1.35
_MISCALIBRATED = 2.0


def features_only_current_needs(store: ModelStore, config: Config, files: list[LogFile]) -> list[Feature]:
    """Features that the config has dropped, so that the current version can still be scored against the new."""
    try:
        theirs = read_manifest(store.folder()).encoder.features
    except VersionError:
        return []
    ours = {f.name for f in config.features.declared()}
    return [f for f in theirs if f.name not in ours and all(f.name in file.columns for file in files)]


def objection(store: ModelStore, rows: pl.DataFrame, held_out: HeldOut) -> str | None:
    """Why not, if there is a reason. `rows` are the held-out rows as read, which `held_out` predicted unseen."""
    if store.current() is None:
        return None
    try:
        current = Scorer(store.folder())
    except VersionError as error:  # workers may still be serving an earlier one
        say(f"the current version cannot be compared with: {error}")
        return _insane(rows, held_out.uncalibrated)
    return _insane(rows, held_out.uncalibrated) or _against_current(current, rows, held_out)


def _clearly_worse(rows: pl.DataFrame, new: Floats, old: Floats) -> str | None:
    cards = Scorecard().add(rows, new), Scorecard().add(rows, old)
    mine, theirs = (card.estimates()["log_loss"][0] for card in cards)
    low = cards[0].against(cards[1])["log_loss"]["low"]
    clear = low is not None and low > 0 and mine > theirs * (1 + _WORSE_BY)
    return f"log loss {mine:.4f} against {theirs:.4f} on {len(rows):,} held-out rows" if clear else None


def _insane(rows: pl.DataFrame, chance: Floats) -> str | None:
    if not np.isfinite(chance).all():
        return "some of its scores are not numbers"
    if max((rows["label"] > 0).sum(), chance.sum()) < _FEWEST_CLICKS:
        return None
    weight = rows["weight"].to_numpy().astype(float)
    predicted, actual = weight @ chance, weight @ rows["label"].to_numpy()
    if max(predicted, actual) > _MISCALIBRATED * min(predicted, actual):
        return f"its calibration is off: {predicted:,.0f} clicks predicted on held-out rows that have {actual:,.0f}"
    if figures := _clearly_worse(rows, chance, np.full(len(rows), predicted / weight.sum())):
        return f"it is clearly worse than predicting one rate for every row: {figures}"
    return None


def _against_current(current: Scorer, rows: pl.DataFrame, held_out: HeldOut) -> str | None:
    manifest = current.manifest
    if manifest.fitted_until is None or "time" not in rows:
        return None
    if any(rows.schema.get(feature_column(f.name)) != FEATURE_TYPES[f.kind] for f in manifest.encoder.features):
        say(f"not compared with the current version {manifest.version}, which needs other features")
        return None
    rows = rows.with_columns(served=held_out.served, plain=held_out.uncalibrated).filter(
        pl.col("time") > manifest.fitted_until
    )
    rows = rows.with_columns(old=score_rows(current, rows)["position_pctr"]).filter(pl.col("old").is_not_nan())
    if max((rows["label"] > 0).sum(), rows["old"].sum()) < _FEWEST_CLICKS:
        return None
    # Calibration on randomised pages moves a model away from the ranked rows on purpose, so on
    # those it is enough that the new version passes with it or without it.
    reason = _falls_short(rows, "plain") and _falls_short(rows, "served")
    random = rows.filter("randomized")
    if not reason and (random["label"] > 0).sum() >= _FEWEST_CLICKS:
        figures = _clearly_worse(random, random["served"].to_numpy(), random["old"].to_numpy())
        reason = figures and f"it is clearly worse on randomised rows: {figures}"
    return reason and f"against the current version {manifest.version}, {reason}"


def _falls_short(rows: pl.DataFrame, column: str) -> str | None:
    weight, new, old = (rows[name].to_numpy().astype(float) for name in ("weight", column, "old"))
    if figures := _clearly_worse(rows, new, old):
        return f"it is clearly worse: {figures}"
    ratio = (weight @ new) / (weight @ old)
    if not 1 / _JUMP < ratio < _JUMP:
        return f"its calibration jumps: it predicts {ratio:.2f} times as many clicks on the same rows"
    return None
