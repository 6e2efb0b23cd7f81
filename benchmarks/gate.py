"""What `train` does with spoiled days, with clean ones, and over many warm starts."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from harness import TOPSLOT, WORK, run_parts, show, timed
from spoilings import FURTHER, KNOWN, add_clicks, chance, lose_clicks
from topslot.errors import LogError
from topslot_training import evaluate, predict, train
from topslot_training.config import Config, load_config
from topslot_training.data.sizes import Sizes
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from truth import excess_log_loss

START = datetime(2026, 3, 1)  # a Sunday
SMALL = MarketSettings(pages=12_000, keywords=20)
OTHER_SIZES = [MarketSettings(pages=6000, keywords=10, seed=1), MarketSettings(pages=24_000, keywords=100, seed=2)]
CLEAN_MARKETS = [
    MarketSettings(pages=8000, days=14, keywords=10, seed=11),
    MarketSettings(pages=16_000, days=14, keywords=20, random_share=0, seed=12),
    MarketSettings(pages=20_000, days=14, keywords=200, update_minutes=60, seed=13),
    MarketSettings(pages=30_000, days=14, keywords=50, private=0.5, random_share=0.03, seed=14),
    MarketSettings(pages=14_000, days=14, keywords=40, slots=6, users="dbn", base_ctr=0.04, seed=15),
]
LIMIT = 1.25


@dataclass(frozen=True)
class Market:
    log: pl.DataFrame
    auctions: pl.DataFrame
    config: Config
    folder: Path

    def days(self, first, last):
        """The rows from `first` days after the start up to `last`."""
        return self.log.filter(pl.col("time").is_between(*(START + timedelta(n) for n in (first, last)), "left"))

    def models(self, like=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return shutil.copytree(like, folder, dirs_exist_ok=True) if like else folder

    def measure(self, trained):
        """The excess log loss of pctr and of pcvr, and pctr's level."""
        scored = predict(self.auctions, trained.folder.parent, version=trained.manifest.version)
        errors = [excess_log_loss(*scored.select(f"true_{name}", f"p{name}").to_numpy().T) for name in ("ctr", "cvr")]
        return np.array([*errors, scored["pctr"].sum() / scored["true_ctr"].sum()])


@contextmanager
def market_of(settings):
    """What `train` says goes to a file."""
    with tempfile.TemporaryDirectory(dir=WORK) as name, (WORK / "gate.log").open("a") as log, redirect_stderr(log):
        simulation = simulate(settings)
        simulation.write(folder := Path(name))
        yield Market(simulation.log, simulation.auctions, load_config(folder / "config.toml"), folder)


def name_of(settings):
    return f"{settings.pages:,} pages, {settings.keywords} keywords"


class LastDay:
    """A current version from days 1 to 9, and what a clean tenth day makes of it by a warm start and afresh."""

    def __init__(self, market):
        self.market, self.current = market, market.models()
        self.before, self.day = market.days(0, 9), market.days(9, 10)
        assert train(self.before, market.config, self.current).promoted
        self.clean = {
            warm: market.measure(train(rows, market.config, market.models(self.current), warm_start=warm))
            for warm, rows in ((True, self.day), (False, market.log))
        }

    def spoiled(self, spoil):
        day = spoil(self.day)
        return self.delivered(day, pl.concat([self.before, day], how="vertical_relaxed"))

    def delivered(self, new, whole, config=None, **options):
        """What becomes of a warm start on the `new` rows, and of a fresh train on the `whole`."""
        return [self._outcome(rows, warm, config, **options) for warm, rows in ((True, new), (False, whole))]

    def _outcome(self, rows, warm, config, **options):
        try:
            models = self.market.models(self.current)
            trained = train(rows, config or self.market.config, models, warm_start=warm, **options)
        except LogError:
            return "stopped"
        if not trained.promoted:
            return trained.manifest.training["gate"]["verdict"]
        ratio = (self.market.measure(trained) / self.clean[warm])[:2].max()
        return f"promoted, {ratio:.2f}x" + " **over**" * int(ratio > LIMIT)


def known():
    with market_of(SMALL) as market:
        last = LastDay(market)
        rows = [[name, *last.spoiled(spoil)] for name, spoil in KNOWN.items()]
        older, untimed = market.days(3, 4), market.config.changed("columns", time=None)
        older = lose_clicks(older, chance(older, 0.6))
        lost = [lose_clicks(some, chance(some, 0.8)).drop("time") for some in (last.day, market.log)]
        unlabelled = [market.days(first, 10).drop("click", "conversion") for first in (5, 0)]
        events = pl.concat(
            last.day.filter(pl.col(kind) == 1).select("request_id", "time", id="ad_id", event=pl.lit(kind))
            for kind in ("click", "conversion")
        )
        rows += [
            ["a file cut to 400 rows", *last.delivered(last.day.head(400), market.log.tail(400))],
            ["an older file with 60% of its clicks lost", *last.delivered(older, older)],
            ["no time column, and 80% of the clicks lost", *last.delivered(*lost, untimed)],
            ["five days of rows, one day of events", *last.delivered(*unlabelled, events=events)],
            ["five copies of one file", *last.delivered([last.day] * 5, [last.before, *[last.day] * 5])],
        ]
    show([f"The tenth day of {name_of(SMALL)}", "Warm start", "Fresh train"], rows)


def further():
    for settings in OTHER_SIZES:
        with market_of(settings) as market:
            last = LastDay(market)
            rows = [[name, *last.spoiled(spoil)] for name, spoil in FURTHER.items()]
        show([f"The tenth day of {name_of(settings)}", "Warm start", "Fresh train"], rows)


def correlated_ids():
    """Ten ids and all 45 of their pairs, which made a solver without covariances blow up."""
    random = np.random.default_rng(0)
    ids = pl.DataFrame({f"c{i}": random.integers(4 + 3 * i, size=30_000) for i in range(10)})
    rows = ids.with_columns(pl.concat_str(a, b, separator="_").alias(a + b) for a, b in combinations(ids.columns, 2))
    rate = np.where((ids["c3"] + ids["c7"]) % 6 == 0, 0.7, 0.02)
    log = rows.with_columns(click=(random.random(len(rows)) < rate).astype(np.int8))
    with tempfile.TemporaryDirectory(dir=WORK) as models:
        reported = train(log, {"features": {"categorical": rows.columns}}, models).manifest.metrics["log_loss"]
        served = evaluate(log, models)["log_loss"]
    rows = [["55 correlated ids", f"{reported:.3f}", f"{served:.3f}"]]
    show(["A first version", "Reported log loss", "As served"], rows)


def with_real_changes(log):
    """Weekends have 40% fewer pages and 15% fewer clicks on each. From the twelfth day, people click 20% more."""
    weekend, later = pl.col("time").dt.weekday() > 5, pl.col("time") >= START + timedelta(11)
    log = log.filter(~weekend | (pl.col("request_id") % 5 < 3))
    log = lose_clicks(log, weekend & chance(log, 0.15))
    rate = pl.col("click").mean().over("ad_id", "position")
    draws = [pl.lit(values) for values in np.random.default_rng(1).random((2, len(log)))]
    more = later & (pl.col("click") == 0) & (draws[0] < 0.2 * rate / (1 - rate))
    converts = more & (draws[1] < log["conversion"].sum() / log["click"].sum())
    return add_clicks(log.with_columns(pl.col("conversion") + converts.cast(pl.Int8)), more)


def clean():
    rows = []
    for settings in CLEAN_MARKETS:
        held = []
        with market_of(settings) as market:
            market = replace(market, log=with_real_changes(market.log))
            for warm in (True, False):
                models = market.models()
                assert train(market.days(0, 6), market.config, models).promoted
                daily = (market.days(day * warm, day + 1) for day in range(6, 14))
                held.append(sum(not train(new, market.config, models, warm_start=warm).promoted for new in daily))
        rows.append([name_of(settings), *(f"{count} of 8" for count in held)])
    show(["Clean days held back", "Warm starts", "Fresh trains"], rows)


def warm_starts():
    rows = []
    for settings in (SMALL, *OTHER_SIZES):
        for kept in (Sizes().replay, settings.pages // 2):
            with market_of(settings) as market:
                models, sizes = market.models(), Sizes(replay=kept)
                versions = [train(market.days(0, 4), market.config, models, sizes=sizes)]
                for day in np.arange(4, 10, 0.5):
                    new = market.days(day, day + 0.5)
                    versions.append(train(new, market.config, models, warm_start=True, sizes=sizes))
                found = np.array([market.measure(version) for version in versions[1:] if version.promoted])
                ratios = found[-1] / market.measure(train(market.log, market.config, market.models()))
            band = f"{found[:, 2].min():.2f} to {found[:, 2].max():.2f}"
            rows.append([name_of(settings), f"{kept:,}", len(found), f"{ratios[0]:.2f}x", f"{ratios[1]:.2f}x", band])
    header = ["Twelve half days", "Rows kept", "Promoted", "pctr's error over a fresh train's", "pcvr's", "Level"]
    show(header, rows)


def speed():
    """The whole command, on 20,000 new rows."""
    rows = []
    for pages in (20_000, 150_000, 750_000):
        with market_of(MarketSettings(pages=pages + 5000)) as market:
            models = market.models()
            train(market.log.head(4 * pages), market.config, models)
            market.log.tail(20_000).write_parquet(new := market.folder / "new.parquet")
            command = ["train", new, "--config", market.folder / "config.toml", "--models", models, "--warm-start"]
            seconds, megabytes, _ = timed([*TOPSLOT, *command], stderr=subprocess.DEVNULL)
        rows.append([f"{4 * pages:,}", f"{seconds:.1f}", f"{megabytes:.0f}"])
    show(["Rows learned before", "Seconds for a warm start on 20,000", "Peak MB"], rows)


if __name__ == "__main__":
    run_parts(__doc__, known, correlated_ids, further, clean, warm_starts, speed)
