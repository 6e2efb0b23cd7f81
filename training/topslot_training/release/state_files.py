"""A warm-start state as files in a version's folder (format 2)."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from topslot.curve import Source
from topslot.features.encoder import Encoder
from topslot.types import Arrays, Record
from topslot_training.data.encoding import Encoding
from topslot_training.methods.state import History, OutcomePrior, Totals, WarmStartState
from topslot_training.stats.curve.evidence import Evidence
from topslot_training.stats.curve.wins import Wins
from topslot_training.stats.effects.content import ContentBasis
from topslot_training.stats.effects.posterior import Posterior, Structure

ARRAYS, HEADER = "training.safetensors", "training.json"
REPLAY, CLICKS, HOURLY, ADS = "replay.parquet", "clicks.parquet", "hourly.parquet", "ad-counts.parquet"
_ENCODING = ("keys", "fields", "counts", "recent")
_POSTERIOR = ("mean", "certainty", "drift", "drift_certainty", "first_seen", "content", "content_certainty", "span")
_BASIS = ("bent", "knots", "mean", "rotation", "products")
"""The stored names of those classes' arrays, in the order of their fields."""


class _Header(Record):
    """All of the state that is no array."""

    history: History
    level: float | None
    searched_rows: int
    counters: list[str]
    fields: list[str]
    content_groups: list[str]
    variances: dict[str, float]
    half_lives: dict[str, float]
    aged: str | None
    wins: list[tuple[Source, str, float]]
    """Each matrix's source, segment and variance."""
    outcome_variances: dict[str, float] | None


def save_state(folder: Path, state: WarmStartState) -> None:
    structure, encoding, prior, basis = state.structure, state.encoding, state.outcome_prior, state.structure.content
    header = _Header(
        history=state.history,
        level=state.level,
        searched_rows=state.searched_rows,
        counters=state.counters,
        fields=structure.fields,
        content_groups=basis.groups,
        variances=structure.variances,
        half_lives=structure.half_lives,
        aged=structure.aged,
        wins=[(source, segment, wins.variance) for (source, segment), wins in state.evidence.wins.items()],
        outcome_variances=prior and prior.variances,
    )
    sections: dict[str, Mapping[str, np.ndarray]] = {
        "vocabulary": dict(
            zip(_ENCODING, (encoding.keys, encoding.fields, encoding.counts, encoding.recent), strict=True)
        ),
        "basis": dict(zip(_BASIS, (basis.bent, basis.knots, basis.mean, basis.rotation, basis.products), strict=True)),
        "posterior": dict(zip(_POSTERIOR, vars(state.posterior).values(), strict=True)) if state.posterior else {},
        "wins": {str(index): wins.counts for index, wins in enumerate(state.evidence.wins.values())},
        "network": state.network,
        "calibration": {"rows": state.randomized},
        "outcome": {"mean": prior.mean, "certainty": prior.certainty} if prior else {},
    }
    arrays = {
        f"{section}/{name}": np.array(values, order="C")
        for section, own in sections.items()
        for name, values in own.items()
    }
    (folder / ARRAYS).write_bytes(safetensors.numpy.save(arrays))
    (folder / HEADER).write_text(header.model_dump_json(indent=1), "utf-8")
    frames = {REPLAY: state.replay, CLICKS: state.clicks, HOURLY: state.totals.hourly, ADS: state.totals.ads}
    for name, rows in frames.items():
        with (folder / name).open("wb") as file:
            rows.write_parquet(file, statistics=False, compression_level=1)


def load_state(folder: Path, encoder: Encoder) -> WarmStartState:
    header = _Header.model_validate_json((folder / HEADER).read_bytes())
    arrays = safetensors.numpy.load_file(folder / ARRAYS)

    def section(name: str) -> Arrays:
        return {key.partition("/")[2]: values for key, values in arrays.items() if key.partition("/")[0] == name}

    encoding = Encoding(encoder, *map(section("vocabulary").__getitem__, _ENCODING))
    bent, knots, mean, rotation, products = map(section("basis").__getitem__, _BASIS)
    basis = ContentBasis(bent, knots, mean, rotation, products, header.content_groups)
    wins = {
        (source, segment): Wins(arrays[f"wins/{i}"], variance)
        for i, (source, segment, variance) in enumerate(header.wins)
    }
    replay, clicks, hourly, ads = (pl.read_parquet(folder / name, glob=False) for name in (REPLAY, CLICKS, HOURLY, ADS))
    return WarmStartState(
        history=header.history,
        replay=replay,
        clicks=clicks,
        totals=Totals(hourly, ads),
        encoding=encoding,
        evidence=Evidence(wins),
        structure=Structure(header.fields, encoding.fallbacks, basis, header.variances, header.half_lives, header.aged),
        level=header.level,
        searched_rows=header.searched_rows,
        counters=header.counters,
        posterior=Posterior(*map(section("posterior").__getitem__, _POSTERIOR)) if section("posterior") else None,
        network=section("network"),
        randomized=arrays["calibration/rows"],
        outcome_prior=None
        if header.outcome_variances is None
        else OutcomePrior(arrays["outcome/mean"], arrays["outcome/certainty"], header.outcome_variances),
    )
