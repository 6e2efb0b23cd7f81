"""Checks of a new version against the current one. Both are scored as the service would score them."""

import numpy as np
import polars as pl

from topslot.explanation import logit_of
from topslot.types import Floats
from topslot.versions.manifest import Manifest
from topslot_training.data.other_version import AGAINST, AGAINST_PCTR
from topslot_training.methods.state import History
from topslot_training.release.current import Current
from topslot_training.release.gate.sanity import FEWEST_EVENTS, LossGap, levelled, loss_gap
from topslot_training.release.gate.verdict import Case

_WORSE = 0.003  # in log loss. A quarter more error against the truth is about this much, on a typical log.
_WORSE_IN_SAMPLE = 0.02  # on rows that both have learned, the one that fits noise more closely looks better
_PCVR_WORSE = 0.015  # the same for conversions, whose error is a larger share of their log loss
_LEAST_DATA = 0.55  # of the current version's clicks. Error grows by about a quarter as the clicks halve.
_STALE_SECONDS = 6 * 3600
_LEVEL_JUMP = 1.3
_PCVR_FALL, _PCVR_RISE = 0.55, 3.5
_CURVE_JUMP = 0.22  # in log examination, beyond both curves' own uncertainty
_AD_JUMP = np.log(3.5)  # in one ad's odds, against all ads' change
_AD_PCTR_JUMP = 1.5  # it must rise this much too, since near 1 the odds leap while the auction hardly changes
_MANY_ADS_JUMP, _MANY = np.log(2), 0.25
_LASTING_SECONDS = 18 * 3600  # a rise counts as proven once half of the ad's clicks are this much older than its last
_LASTING_SHARE = 0.35  # or this share of the rows' span, where they cover less


def compare_losses(case: Case, rows: pl.DataFrame, current: Current, history: History) -> None:
    """`rows` are held out. `fair` marks those that the current version has not learned either."""
    rows = rows.filter(pl.col(AGAINST).is_not_nan())
    fair, proven = rows.filter("fair"), False
    if (fair["label"] > 0).sum() >= FEWEST_EVENTS:
        served, uncalibrated = (_gap_to_current(fair, name) for name in ("unseen", "uncalibrated"))
        case.log_loss_difference = served.difference
        proven = (served.difference["high"] or np.inf) < _WORSE * served.theirs
        said = f"clearly worse than the current version on {len(fair):,} rows that neither had learned"
        if served.clearly_above(_WORSE) and uncalibrated.clearly_above(_WORSE):  # calibration is not for ranked rows
            case.failures.append(f"it is {said}: its log loss is {served.share:.1%} higher")
        else:
            case.evidence.append(f"it is not {said}")
    else:
        case.evidence.append("too few clicks are new to both versions, so they were compared on learned rows")
    enough = (rows["label"] > 0).sum() >= FEWEST_EVENTS and not case.failures
    if enough and (gap := _gap_to_current(rows, "position_pctr")).clearly_above(_WORSE_IN_SAMPLE):
        said = "it is clearly worse than the current version on the newest rows"
        case.failures.append(f"{said}: its log loss is {gap.share:.1%} higher")
    if history.clicks < _LEAST_DATA * current.history.clicks and not proven:
        case.doubts.append(
            f"it learned from {history.clicks:,.0f} clicks and the current version from {current.history.clicks:,.0f}, "
            "and too few rows are new to both to show that it is as good"
        )
    if history.span and current.history.span and (behind := current.history.span[1] - history.span[1]) > _STALE_SECONDS:
        case.doubts.append(f"its rows end {behind / 86400:.1f} days before the current version's")


def _gap_to_current(rows: pl.DataFrame, column: str) -> LossGap:
    return loss_gap(rows, levelled(rows, rows[column].to_numpy()), levelled(rows, rows[AGAINST].to_numpy()))


def compare_levels(case: Case, rows: pl.DataFrame, mine: Manifest, theirs: Manifest, uncalibrated: float) -> None:
    """`uncalibrated` undoes the factor by which randomised pages have moved the new version's level."""
    if lost := [name for name in theirs.outputs if name not in mine.outputs]:
        case.doubts.append(f"it has no `{lost[0]}`, which the current version serves and bids may need")
    if needed := mine.encoder.newly_required(theirs.encoder):
        said = f"unlike the current version, it refuses requests that leave out {', '.join(needed)}"
        case.doubts.append(f"{said}, so promote it once the callers send that")
    rows = rows.filter(pl.col(AGAINST).is_not_nan(), pl.col("position_pctr").is_not_nan())
    if not len(rows):
        return
    weight = rows["weight"].to_numpy().astype(float)
    ratio = float(weight @ rows["position_pctr"].to_numpy() / (weight @ rows[AGAINST].to_numpy()))
    said = f"it predicts {ratio:.2f} times as many clicks as the current version on the same rows"
    steady = any(
        1 / _LEVEL_JUMP < level < _LEVEL_JUMP for level in (ratio, ratio * uncalibrated**0.5, ratio * uncalibrated)
    )
    (case.evidence if steady else case.doubts).append(said if steady else f"its calibration jumps: {said}")
    for name in set(mine.outputs) & set(theirs.outputs) - {"pctr"}:
        ratio = float(weight @ rows[name].to_numpy() / (weight @ rows[f"{AGAINST}_{name}"].to_numpy()))
        said = f"its `{name}` is {ratio:.2f} times the current version's"
        most = _PCVR_RISE if name == "pcvr" else 1 / _PCVR_FALL
        (case.evidence if _PCVR_FALL < ratio < most else case.doubts).append(said)
    if mine.held and theirs.held:
        clicks = np.bincount(rows["position"] - 1, weight * rows[AGAINST].to_numpy())
        _compare_curves(case, mine, theirs, clicks.tolist())


def _compare_curves(case: Case, mine: Manifest, theirs: Manifest, clicks: list[float]) -> None:
    """A curve must not move much further than the current version's could be off, unless on better evidence."""
    if theirs.curve.source == "none" or not sum(clicks[1:]):
        return
    points = list(zip(mine.curve.positions, theirs.curve.positions, clicks, strict=False))[1:]
    moves = [
        abs(np.log(new.examination / old.examination)) - np.log(old.high / old.examination) for new, old, _ in points
    ]
    better_source = "randomized" in mine.curve.source and "randomized" not in theirs.curve.source
    if points and np.average(moves, weights=[share + 1e-9 for *_, share in points]) > _CURVE_JUMP and not better_source:
        now, before = (", ".join(f"{p.examination:.2f}" for p in m.curve.positions[:6]) for m in (mine, theirs))
        case.doubts.append(f"its position curve is {now}, where the current version's is {before}")


def compare_conversions(case: Case, rows: pl.DataFrame) -> None:
    """On held-out clicks that are `fair`, each counting for as much as its `maturity` allows."""
    clicks = rows.filter("fair", pl.col("label") > 0).with_columns(pl.col("weight") * pl.col("label"))
    if (clicks["outcome"] > 0).sum() < FEWEST_EVENTS:
        return
    mine, theirs = (_levelled_outcomes(clicks, name) for name in ("unseen_pcvr", f"{AGAINST}_pcvr"))
    if (gap := loss_gap(clicks, mine, theirs, "outcome")).clearly_above(_PCVR_WORSE):
        case.failures.append(
            f"its pcvr is clearly worse than the current version's: its log loss is {gap.share:.1%} higher"
        )
    else:
        case.evidence.append(f"its pcvr is not clearly worse on {len(clicks):,} clicks that neither had learned")


def _levelled_outcomes(clicks: pl.DataFrame, name: str) -> Floats:
    return levelled(clicks.with_columns(label="outcome"), (clicks[name] * clicks["maturity"]).to_numpy())


def compare_ads(case: Case, rows: pl.DataFrame, unit: str | None) -> None:
    """How far single ads' scores move. `unit` is the column that tells ads apart."""
    if unit is None:
        return
    moves = logit_of(rows["pctr"].to_numpy()) - logit_of(rows[AGAINST_PCTR].to_numpy())
    clicked = pl.col("time").filter(pl.col("label") > 0) if "time" in rows else pl.lit(0.0)
    ads = (
        rows.with_columns(move=moves - np.median(moves))
        .group_by(unit)
        .agg(
            pl.col("move", "pctr", AGAINST_PCTR).mean(),
            rows=pl.len(),
            new=pl.col("new_ad").all(),
            lasted=clicked.max() - clicked.median(),
        )
    )
    lasting = min(_LASTING_SECONDS, _LASTING_SHARE * np.ptp(rows["time"].to_numpy())) if "time" in rows else 0
    top = ads[AGAINST_PCTR].to_numpy().max()
    rose = (pl.col("move") > _AD_JUMP) & (pl.col("pctr") > _AD_PCTR_JUMP * pl.col(AGAINST_PCTR))
    leaps = ads.filter(rose, pl.col("pctr") > top, pl.col("lasted").fill_null(0) <= lasting)
    known = ads.filter(~pl.col("new"))
    jumped = known.filter(pl.col("move").abs() > _MANY_ADS_JUMP)
    share = float(jumped["rows"].sum()) / max(float(known["rows"].sum()), 1)
    if len(leaps):
        _, _, now, before, *_ = leaps.sort("pctr").row(-1)
        case.doubts.append(
            f"{len(leaps):,} ad(s) leap above all others on recent clicks alone, "
            f"one from a pctr of {before:.3f} to {now:.3f}"
        )
    elif share > _MANY and (case.log_loss_difference or {}).get("high") is None:
        case.doubts.append(
            f"the ads of {share:.0%} of the rows change their odds by over a factor of 2, and no new rows confirm it"
        )
    elif len(known):
        case.evidence.append(
            f"the largest change in a known ad's odds is a factor of {np.exp(known['move'].abs().to_numpy().max()):.1f}"
        )
