"""Finds bursts of clicks on one ad, which are far likelier to be a bot than a sudden change in what people want.

A burst is a period in which an ad, or an ad for one query, was clicked far more than its own past and the other ads
allow. Its rows are then weighted down until they hold only a few clicks more than expected. A rise that lasts is no
burst: once a period a day or more away confirms it, it counts in full.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.stats.curve.evidence import unit_of

_PERIOD_SECONDS = 12 * 3600
_FEWEST_PERIODS = 8  # a short history gets shorter periods, so that a good ad can still be confirmed within it
_CONFIRMING_GAPS = (3, 8)  # in periods. A bot that runs for a day touches three, and must not confirm itself.
_DEVIATIONS = 4.0  # how implausible a burst is. Lower would catch smaller ones, and clip honest luck.
_USUAL_CHANGE = 0.04  # the variance of an ad's logit from one period to another, which is never a burst
_FEWEST_EXTRA_CLICKS = 10
_EXTRA_CLICKS_KEPT = 3.0
_FEWEST_MISSES = 0.2  # of the usual share. Without this floor, an ad that is clicked every time has no certain logit.
_KEPT_PERIODS, _KEPT_CELLS = 28, 200_000  # for the next warm start. More reach rarer ads, and slow it down.
_KEYS = ("unit", "ad")
_SUMS = pl.col("examined", "clicks").sum()


@dataclass(frozen=True)
class AdCounts:
    """How often each ad was examined and clicked, for each query and in each period, before any discount."""

    cells: pl.DataFrame
    """`unit`, `ad`, `period`, `examined` and `clicks`"""
    length: float
    """Of a period, in seconds."""

    @classmethod
    def of(
        cls,
        batches: Iterable[pl.DataFrame],
        earlier: pl.DataFrame,
        span: tuple[float, float],
        examination: Floats,
        group: ProcessGroup,
    ) -> AdCounts:
        """The batches have `ad` and `time`, and `earlier` is as `kept` gave it. `examination` [slot] may be rough."""
        length = max(1.0, min(_PERIOD_SECONDS, (span[1] - span[0]) / _FEWEST_PERIODS))
        period, parts = _period(length), []
        for rows in batches:
            weight, slot = rows["weight"].cast(pl.Float64), rows["position"].to_numpy() - 1
            counts = {"examined": weight * examination[slot], "clicks": weight * rows["label"]}
            cells = rows.select(unit_of(rows), "ad", period=period, **counts).group_by(*_KEYS, "period").sum()
            parts.append(cells.filter(pl.col("examined") + pl.col("clicks") > 1))  # lone views would only fill memory
        cells = group.all_gather(pl.concat(parts))
        if len(earlier):
            cells = pl.concat([earlier.with_columns(period=period).select(cells.columns), cells])
        return cls(cells.group_by(*_KEYS, "period").agg(_SUMS), length)

    def kept(self) -> pl.DataFrame:
        """The latest and largest cells, with a `time` in place of the period."""
        recent = self.cells.filter(pl.col("period") > pl.col("period").max() - _KEPT_PERIODS)
        largest = recent.top_k(_KEPT_CELLS, by=[pl.col("examined") + pl.col("clicks"), "unit", "period"])
        return largest.sort("unit", "period").with_columns(time=(pl.col("period") + 0.5) * self.length).drop("period")


@dataclass(frozen=True)
class Bursts:
    """For each key, a frame of its bursts: the key, the `period`, its `extra` clicks and the `share` of weight kept."""

    period: pl.Expr
    cells: dict[str, pl.DataFrame]

    def discount(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The same rows, with less weight on those of a burst. Replayed rows were discounted in their own run."""
        keyed = rows.select(unit_of(rows), "ad", period=self.period)
        shares = [
            keyed.join(cells, on=[key, "period"], how="left", maintain_order="left")["share"].alias(key)
            for key, cells in self.cells.items()
        ]
        kept = pl.DataFrame(shares).min_horizontal().fill_null(1).cast(pl.Float32)
        return rows.with_columns(pl.col("weight") * pl.when("replayed").then(1).otherwise(kept))

    def extra_clicks(self) -> pl.Series:
        """In each burst of the key that has most of them, the largest first."""
        return max((cells["extra"] for cells in self.cells.values()), key=pl.Series.sum).sort(descending=True)


def find_bursts(counts: AdCounts, since: float) -> Bursts | None:
    """Those in the periods from that time on."""
    recent = pl.col("period") >= since // counts.length
    found = {key: _implausible(counts.cells.group_by(key, "period").agg(_SUMS), key).filter(recent) for key in _KEYS}
    return Bursts(_period(counts.length), found) if any(map(len, found.values())) else None


def _period(length: float) -> pl.Expr:
    return (pl.col("time") // length).cast(pl.Int64)


def _logit(clicks: pl.Expr, examined: pl.Expr, rate: float) -> tuple[pl.Expr, pl.Expr]:
    """Of a click rate, and its variance. Half a click's worth of views at the usual `rate` keeps both finite."""
    misses = pl.max_horizontal(examined - clicks, _FEWEST_MISSES * (1 - rate) * clicks)
    hits, misses = clicks + 0.5, misses + 0.5 + 0.5 * (1 - rate) / rate * (clicks < 1)
    return (hits / misses).log(), 1 / hits + 1 / misses


def _implausible(cells: pl.DataFrame, key: str) -> pl.DataFrame:
    """The cells whose logit is far above their prior, and which no other period confirms."""
    clicks, examined = pl.col("clicks"), pl.col("examined")
    rate = float(np.clip((float(cells["clicks"].sum()) + 1) / (float(cells["examined"].sum()) + 2), 1e-6, 0.99))
    logit, noise = _logit(clicks, examined, rate)
    cells = cells.with_columns(logit=logit, noise=noise)
    surprise = pl.col("logit") - pl.col("prior")
    shared = pl.when(pl.len().over("period") >= 5).then(surprise.median().over("period").clip(0)).otherwise(0)
    suspects = _with_priors(cells.filter(clicks >= _FEWEST_EXTRA_CLICKS), cells, key, rate).with_columns(
        extra=clicks - examined / (1 + (-pl.col("prior") - shared).exp()), rise=surprise - shared
    )
    deviation = (pl.col("noise") + pl.col("doubt") + _USUAL_CHANGE).sqrt()
    bursts = suspects.filter(pl.col("rise") > _DEVIATIONS * deviation, pl.col("extra") >= _FEWEST_EXTRA_CLICKS)
    confirming = bursts.join(cells, on=key, suffix="_then").filter(
        (pl.col("period") - pl.col("period_then")).abs().is_between(*_CONFIRMING_GAPS),
        pl.col("clicks_then") >= _FEWEST_EXTRA_CLICKS / 2,
        pl.col("logit_then") > pl.col("logit") - pl.col("rise") / 3,
    )
    unconfirmed = bursts.join(confirming, on=[key, "period"], how="anti")
    return unconfirmed.select(key, "period", "extra", share=_EXTRA_CLICKS_KEPT / pl.col("extra"))


def _with_priors(suspects: pl.DataFrame, cells: pl.DataFrame, key: str, rate: float) -> pl.DataFrame:
    """Adds each one's `prior` logit and its variance, `doubt`: its own past, shrunk towards the other ads'."""
    usual, known = np.log(rate / (1 - rate)), cells.filter(pl.col("examined") * rate >= 2)["logit"].to_numpy()
    between_ads = max(0.3, float(np.mean((known - usual) ** 2)) if len(known) else 1.0)
    past = cells.join(suspects, on=key, how="semi").sort("period")
    past = past.select(
        key,
        pl.col("period") + _CONFIRMING_GAPS[0],
        past_clicks=pl.col("clicks").cum_sum().over(key),
        past=pl.col("examined").cum_sum().over(key),
    )
    suspects = suspects.sort("period").join_asof(past, on="period", by=key, check_sortedness=False)
    logit, noise = _logit(pl.col("past_clicks"), pl.col("past"), rate)
    has_past = pl.col("past") * rate + pl.col("past_clicks") >= 1
    trust = (between_ads / (between_ads + noise) * has_past).fill_null(0)
    return suspects.with_columns(prior=usual + trust * (logit.fill_null(0) - usual), doubt=between_ads * (1 - trust))
