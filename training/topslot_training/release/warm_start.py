"""Going on from the current version."""

from dataclasses import replace

import polars as pl

from topslot.errors import ConfigError
from topslot_training.config import Config
from topslot_training.data.loading import Learned
from topslot_training.data.log import Log
from topslot_training.data.scoring import config_of
from topslot_training.methods.conversion.clicks import LateConversions
from topslot_training.methods.state import WarmStartState
from topslot_training.release.current import Current
from topslot_training.release.format_1 import migrate_state
from topslot_training.release.state_files import load_state


def require_same_model(current: Current, config: Config, method: str) -> None:
    before, version = config_of(current.scorer), current.manifest.version
    for what, then, now in [
        ("method", current.manifest.method, method),
        ("features", before.features.declared(), config.features.declared()),
        ("ad and query columns", (before.columns.ad, before.columns.query), (config.columns.ad, config.columns.query)),
        ("network", before.network, config.network),
        ("bypass", before.training.bypass, config.training.bypass),
    ]:
        if then != now:
            raise ConfigError(f"a warm start needs the same {what} as version {version}")


def learned_rows(current: Current) -> Learned:
    requests = current.replay.get_column("request", default=pl.Series(dtype=pl.UInt64))
    return Learned(current.manifest.fitted_until, requests)


def earlier_state(current: Current, log: Log, late: LateConversions) -> WarmStartState:
    """The version's state, with its rows in the columns of the new `log`, and credited with the late conversions."""
    state = (
        migrate_state(current, log)
        if current.manifest.format == 1
        else load_state(current.folder, current.scorer.encoder)
    )
    knew_outcomes = "outcome" in state.clicks and ("event_key" in state.clicks) == ("event_key" in log.sample)
    replay, clicks = (
        late.credit(_aligned(rows, log))
        for rows in (state.replay, state.clicks if knew_outcomes else state.clicks.clear())
    )
    return replace(state, replay=replay, clicks=clicks)


def _aligned(rows: pl.DataFrame, log: Log) -> pl.DataFrame:
    """A column that the earlier log lacked is null, unless it has a plain default."""
    defaults = {"time": log.span and log.span[0] - 1, "stands_for": 1, "propensity": 1, "segment": ""}
    added = [
        pl.repeat(defaults.get(name), len(rows), dtype=dtype, eager=True).alias(name)
        for name, dtype in log.sample.schema.items()
        if name not in rows
    ]
    return pl.DataFrame([*rows.iter_columns(), *added]).select(log.sample.columns)
