"""Finds bursts of clicks on one ad, which are far likelier to be a bot than a sudden change in what people want.

A burst is a period in which an ad, or an ad for one query, was clicked far more than its own past and the other ads
allow. Its rows are then weighted down until they hold only a few clicks more than expected. A rise that lasts is no
burst: once a period a day or more away confirms it, both count in full.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.stats.curve.evidence import unit_of

_PERIOD_SECONDS = 12 * 3600
_FEWEST_PERIODS = 8  # a short log gets shorter periods, so that a good ad can still be confirmed within it
_CONFIRMING_GAPS = (3, 8)  # in periods. A bot that runs for a day touches three, and must not confirm itself.
_DEVIATIONS = 4.0  # how implausible a burst is. Lower would catch smaller ones, and clip honest luck.
_USUAL_CHANGE = 0.04  # the variance of an ad's logit from one period to another, which is never a burst
_FEWEST_EXTRA_CLICKS = 10
_EXTRA_CLICKS_KEPT = 3.0
_KEYS = ("unit", "ad")


@dataclass(frozen=True)
class Bursts:
    """For each key, a frame of its bursts: the key, the `period`, its `extra` clicks and the `share` of weight kept."""

    period: pl.Expr
    cells: dict[str, pl.DataFrame]

    def discount(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The same rows, with less weight on those of a burst."""
        keyed = rows.select(unit_of(rows), "ad", period=self.period)
        shares = [
            keyed.join(cells, on=[key, "period"], how="left", maintain_order="left")["share"]
            for key, cells in self.cells.items()
        ]
        kept = pl.DataFrame({str(i): share for i, share in enumerate(shares)}).min_horizontal().fill_null(1)
        return rows.with_columns(pl.col("weight") * kept.cast(pl.Float32))

    def largest(self) -> pl.DataFrame:
        """The bursts of the key that has most extra clicks, the worst first."""
        return max(self.cells.values(), key=lambda cells: cells["extra"].sum()).sort("extra", descending=True)


def find_bursts(
    batches: Iterable[pl.DataFrame], span: tuple[float, float], examination: Floats, group: ProcessGroup
) -> Bursts | None:
    """The batches have `ad` and `time`. `examination` [slot] need only be rough."""
    length = max(1.0, min(_PERIOD_SECONDS, (span[1] - span[0]) / _FEWEST_PERIODS))
    period, parts = (pl.col("time") // length).cast(pl.Int64), []
    for rows in batches:
        weight = rows["weight"].cast(pl.Float64)
        counts = {"examined": weight * examination[rows["position"].to_numpy() - 1], "clicks": weight * rows["label"]}
        cells = rows.select(unit_of(rows), "ad", period=period, **counts).group_by("unit", "ad", "period").sum()
        parts.append(cells.filter(pl.col("examined") + pl.col("clicks") > 1))  # lone views would only fill memory
    cells = group.all_gather(pl.concat(parts))
    found = {
        key: _implausible(cells.group_by(key, "period").agg(pl.col("examined", "clicks").sum()), key) for key in _KEYS
    }
    return Bursts(period, found) if any(map(len, found.values())) else None


def _logit(clicks: pl.Expr, examined: pl.Expr, rate: float) -> tuple[pl.Expr, pl.Expr]:
    """Of a click rate, and its variance. One click's worth of views at the usual `rate` keeps both finite."""
    hits, misses = clicks + 0.5, (examined - clicks).clip(0) + 0.5 + 0.5 * (1 - rate) / rate * (clicks < 1)
    return (hits / misses).log(), 1 / hits + 1 / misses


def _implausible(cells: pl.DataFrame, key: str) -> pl.DataFrame:
    clicks, examined = pl.col("clicks"), pl.col("examined")
    rate = float(np.clip((float(cells["clicks"].sum()) + 1) / (float(cells["examined"].sum()) + 2), 1e-6, 0.99))
    usual, (logit, noise) = np.log(rate / (1 - rate)), _logit(clicks, examined, rate)
    cells = cells.with_columns(logit=logit, noise=noise).sort(key, "period")
    known = cells.filter(examined * rate >= 2)
    between_ads = max(0.3, float(np.mean((known["logit"].to_numpy() - usual) ** 2)) if len(known) else 1.0)
    suspects = cells.filter(clicks >= _FEWEST_EXTRA_CLICKS)
    running = cells.select(
        key,
        pl.col("period") + _CONFIRMING_GAPS[0],
        past_clicks=clicks.cum_sum().over(key),
        past=examined.cum_sum().over(key),
    )
    suspects = suspects.sort("period").join_asof(running.sort("period"), on="period", by=key, check_sortedness=False)
    past_logit, past_noise = _logit(pl.col("past_clicks"), pl.col("past"), rate)
    trust = (between_ads / (between_ads + past_noise) * (pl.col("past") * rate + pl.col("past_clicks") >= 1)).fill_null(
        0
    )
    suspects = suspects.with_columns(
        prior=usual + trust * (past_logit.fill_null(0) - usual), doubt=between_ads * (1 - trust)
    )
    surprise = pl.col("logit") - pl.col("prior")
    shared = pl.when(pl.len().over("period") >= 5).then(surprise.median().over("period").clip(0)).otherwise(0)
    suspects = suspects.with_columns(
        extra=clicks - examined / (1 + (-pl.col("prior") - shared).exp()), rise=surprise - shared
    )
    spread = (pl.col("noise") + pl.col("doubt") + _USUAL_CHANGE).sqrt()
    bursts = suspects.filter(pl.col("rise") > _DEVIATIONS * spread, pl.col("extra") >= _FEWEST_EXTRA_CLICKS)
    others = bursts.join(cells, on=key, suffix="_then")
    confirming = others.filter(
        (pl.col("period") - pl.col("period_then")).abs().is_between(*_CONFIRMING_GAPS),
        pl.col("clicks_then") >= _FEWEST_EXTRA_CLICKS / 2,
        pl.col("logit_then") > pl.col("logit") - pl.col("rise") / 3,
    )
    unconfirmed = bursts.join(confirming, on=[key, "period"], how="anti")
    return unconfirmed.select(key, "period", "extra", share=_EXTRA_CLICKS_KEPT / pl.col("extra"))
