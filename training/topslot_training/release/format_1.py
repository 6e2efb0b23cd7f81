"""Turns what a version of format 1 stored into a warm-start state.

Its effects, embeddings and layers carry over one for one. Its content was a small net, which the regression's content
is fitted to. It kept no rows, so its calibration and its pcvr are carried by labelling some of the new rows with them.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import polars as pl
import safetensors.numpy

from topslot.curve import Source
from topslot.explanation import logit_of
from topslot.features.schema import Schema
from topslot.types import Arrays, Floats
from topslot.versions.manifest import GRAPH
from topslot_training.data.encoded import encode
from topslot_training.data.encoding import Encoding
from topslot_training.data.log import Log
from topslot_training.data.scoring import config_of, score_rows
from topslot_training.methods.discovery import fresh_window, plain_structure
from topslot_training.methods.examples import ids_and_numbers
from topslot_training.methods.state import OutcomePrior, Totals, WarmStartState
from topslot_training.model.sides import Side, sides_of
from topslot_training.model.stored import EMBEDDING_SQUARES, EMBEDDINGS
from topslot_training.release.current import Current
from topslot_training.release.state_files import ARRAYS
from topslot_training.runtime.randomness import stream
from topslot_training.stats.curve.evidence import Evidence
from topslot_training.stats.curve.wins import Wins
from topslot_training.stats.effects.likelihood import Normal
from topslot_training.stats.effects.posterior import OWN_ROWS, Examples, Posterior, Structure

_RECORDS, _TOWER_EFFECTS = "click.base.tables.records", "tower.effects.weight"
_LABELLED_ROWS = 2000
_MOST_LABELLED_CLICKS = 20_000  # that those rows stand for. More would keep pcvr from following the new clicks.
_MADE_UP_ROWS = 2000  # of random numbers, so that the content is fitted over their whole range however few rows are new
_A_YEAR = 365 * 86400
_DEVICES = 12


def migrate_state(current: Current, log: Log) -> WarmStartState:
    manifest, encoder, old = current.manifest, current.scorer.encoder, _read(current.folder)
    rows, schema = log.sample.head(_LABELLED_ROWS), encoder.schema
    numbers, scores = ids_and_numbers(encode(encoder, rows), len(rows))[1], score_rows(current.scorer, rows)
    encoding = Encoding(encoder, old["keys"], old["fields"], old["counts"], old["counts"])
    structure, posterior = _wide_model(current, old, encoding, numbers)
    ids = [name for name, field in zip(structure.fields, schema.fields, strict=True) if not field.bag]
    outcome_prior = None
    if _TOWER_EFFECTS in old:
        variances = dict(zip(ids, old["tower.variances"][len(schema.fields) - len(ids) :].tolist(), strict=True))
        outcome_prior = OutcomePrior(old[_TOWER_EFFECTS][:, 0], old["tower.certainty"], variances)
    if manifest.held:
        variances = structure.variances | dict(zip(ids, manifest.training["effect_variances"], strict=True))
        structure = replace(structure, variances=variances)
    wins = {tuple(name.split(".", 2)[1:]): counts for name, counts in old.items() if name.startswith("contests.")}
    return WarmStartState(
        history=current.history,
        replay=pl.DataFrame(),
        clicks=_labelled_clicks(current, rows, scores),
        totals=Totals(pl.DataFrame(), pl.DataFrame()),
        encoding=encoding,
        evidence=Evidence({(cast(Source, kind), name): Wins(w, float(w.sum())) for (kind, name), w in wins.items()}),
        structure=structure,
        counters=manifest.training.get("counters", []),
        posterior=posterior if manifest.held else None,
        network=_Network(
            old, schema, config_of(current.scorer).network.embedding, manifest.training.get("wide_prior")
        ).arrays(),
        randomized=_labelled_randomized(current, old, numbers, scores["pctr"]),
        level=None,
        searched_rows=current.history.rows,
        outcome_prior=outcome_prior,
    )


def _read(folder: Path) -> Arrays:
    """Its large tables are only in the graph."""
    arrays = safetensors.numpy.load_file(folder / ARRAYS)
    for table in onnx.load(folder / GRAPH, load_external_data=False).graph.initializer:
        if table.name in (_RECORDS, _TOWER_EFFECTS):
            arrays[table.name] = onnx.numpy_helper.to_array(table, str(folder))
    return arrays


def _numbered(old: Arrays, prefix: str) -> list[Floats]:
    """The arrays whose names go on from the prefix with a number, in its order, and each weight before its bias."""
    tails = {name: name.removeprefix(prefix).split(".") for name in old if name.startswith(prefix)}
    return [old[name] for name in sorted(tails, key=lambda name: (int(tails[name][0]), tails[name][-1] == "bias"))]


def _wide_model(current: Current, old: Arrays, encoding: Encoding, real: Floats) -> tuple[Structure, Posterior]:
    schema, training = encoding.schema, current.manifest.training
    made_up = stream("format 1").normal(size=(_MADE_UP_ROWS, real.shape[1])).astype(np.float32)
    flags = np.array([number.role == "missing" for number in schema.numbers], np.bool_)
    numbers = np.concatenate([real, np.where(flags, made_up > 1.6, made_up).astype(np.float32)])
    *slopes, level = training.get("wide_prior") or [0.0] * (numbers.shape[1] + 1)
    content = numbers @ np.array(slopes) + level
    if "click.base.content.keep" in old:
        hidden = (
            numbers * old["click.base.content.keep"] @ np.hstack(_numbered(old, "click.base.content.first.weights.")).T
        )
        weight, bias, output, output_bias = _numbered(old, "click.base.content.rest.")
        hidden = ((hidden + old["click.base.content.first.bias"]).clip(0) @ weight.T + bias).clip(0)
        content += (hidden @ output.T + output_bias)[:, 0]
    precision = np.full(len(numbers), max(current.history.clicks, 100) / len(numbers), np.float32)
    examples = Examples(
        [],
        np.empty((len(numbers), 0), np.int32),
        numbers,
        None,
        Normal(content.astype(np.float32), precision, precision),
    )
    structure = plain_structure(schema, encoding.fallbacks, numbers, schema.numbers, training.get("counters", []))
    window = fresh_window(replace(structure, fields=[]), examples, len(encoding.keys))
    window.fit_variances(3)
    posterior = window.posterior(encoding.fields)
    if current.manifest.held and _RECORDS in old:
        posterior.mean[OWN_ROWS:], posterior.certainty[OWN_ROWS:] = old[_RECORDS][:, -2:].T
    return replace(structure, variances=window.structure.variances), posterior


@dataclass(frozen=True)
class _Network:
    """Format 1 laid a side out as a record for each id and then each list, and then its numbers.

    A record was an embedding, its squared length and, beside a wide model, the effect and its certainty.
    """

    old: Arrays
    schema: Schema
    width: int
    wide_prior: list[float] | None
    """The wide model's slope on each number, then its level."""

    def arrays(self) -> Arrays:
        old, level = self.old, self.old["click.base.wide.bias"]
        linear = self._signals("wide", content=1.0)
        if self.wide_prior:  # those slopes and that level now come with the content
            slopes = np.split(
                np.array(self.wide_prior[:-1], np.float32),
                np.cumsum([s.numbers for s in self._sides if s.numbers])[:-1],
            )
            start = sum(bool(side.fields) for side in self._sides)
            linear[start:-1] = [weights - own for weights, own in zip(linear[start:-1], slopes, strict=False)]
        later = [
            *_numbered(old, "click.base.rest."),
            *_numbered(old, "click.prediction."),
            old["click.output.weight"],
            old["click.output.bias"],
        ]
        modules = {
            "linear": [level - self.wide_prior[-1] if self.wide_prior else 0 * level, *linear],
            "early": [old["click.base.early.bias"], *self._signals("early", content=0.0)],
            "backbone": [old["click.base.first.bias"], *self._first_layer(), *later],
            "bypass": self._bypass(),
        }
        arrays = {
            f"{name} {index}": values for name, tensors in modules.items() for index, values in enumerate(tensors)
        }
        if _RECORDS in old:
            rows = self.schema.embedded + len(self.schema.fields)
            arrays |= {
                EMBEDDINGS: old[_RECORDS][:rows, : self.width],
                EMBEDDING_SQUARES: 0.01 * old["counts"][:rows].clip(1),
            }
        return {name: np.asarray(values, np.float32) for name, values in (arrays | {"level": level[0]}).items()}

    @property
    def _sides(self) -> list[Side]:
        return sides_of(self.schema)

    def _signals(self, name: str, content: float) -> list[Floats]:
        """It weighed each id's effect and certainty, and the numbers. Lists had no effects, and now start trusted."""
        weights = list(zip(self._sides, _numbered(self.old, f"click.base.{name}.weights."), strict=True))
        numbers = [own[:, own.shape[1] - side.numbers :] for side, own in weights if side.numbers]
        if not self.wide_prior:
            return numbers
        effects = [
            np.hstack([[[content, 0.0] * len(side.bags)], own[:, : 2 * len(side.ids)]])
            for side, own in weights
            if side.fields
        ]
        return [*effects, *numbers, np.full((1, 1), content)]

    def _first_layer(self) -> list[Floats]:
        effects, numbers, embeddings, record = [], [], [], self.width + 1 + 2 * bool(self.wide_prior)
        for side, weights in zip(self._sides, _numbered(self.old, "click.base.first.weights."), strict=True):
            units, ids = len(weights), len(side.ids)
            records = weights[:, : record * len(side.fields)].reshape(units, len(side.fields), record)
            records = np.concatenate([records[:, ids:], records[:, :ids]], 1)
            effects += [records[..., -2:].reshape(units, -1)] if side.fields and self.wide_prior else []
            numbers += [weights[:, -side.numbers :]] if side.numbers else []
            if embedded := len(side.bags) + side.categorical:
                embeddings.append(records[:, :embedded, : self.width].reshape(units, -1))
        from_linear = self.old["click.base.from_wide"] * ("click.base.content.keep" in self.old)
        return [*effects, *numbers, *[0 * from_linear] * bool(self.wide_prior), *embeddings, from_linear]

    def _bypass(self) -> list[Floats]:
        own = {
            name.removeprefix("click.bypass."): values
            for name, values in self.old.items()
            if name.startswith("click.bypass.")
        }
        if "by_device.weight" not in own:
            return _numbered(own, "layers.") or list(own.values())
        devices = np.pad(own["by_device.weight"], ((0, 0), (0, _DEVICES - own["by_device.weight"].shape[1])))
        return [own["by_slot.weight"], devices, own["by_device.bias"], own["output.weight"], own["output.bias"]]


def _labelled_clicks(current: Current, rows: pl.DataFrame, scores: Arrays) -> pl.DataFrame:
    """New rows as long-settled clicks whose outcome is the version's prediction. They hold the level where it was."""
    outcomes = [scores[name] for name in ("pcvr", "expected_grade") if name in scores]
    if not (outcomes and "outcome" in rows):
        return pl.DataFrame()
    weight = min(current.history.clicks, _MOST_LABELLED_CLICKS) / len(rows)
    unknown = [
        pl.lit(None, rows.schema[name]).alias(name)
        for name in ("conversion_time", "value", "event_key")
        if name in rows
    ]
    rows = rows.with_columns(
        *unknown, label=pl.lit(1, pl.Float32), weight=pl.lit(weight, pl.Float32), outcome=outcomes[0]
    )
    if "time" in rows:
        rows = rows.with_columns(time=pl.lit(current.manifest.fitted_until or rows["time"].min(), pl.Float64))
    return rows.with_columns(observed_until=pl.col("time") + _A_YEAR) if "observed_until" in rows else rows


def _labelled_randomized(current: Current, old: Arrays, numbers: Floats, pctr: Floats) -> Floats:
    """New rows as randomised ones in the top slot, clicked as the version's calibration says."""
    if "click.calibration.scale" not in old:
        return np.empty((0, 0), np.float32)
    sides = zip(sides_of(current.manifest.encoder), _numbered(old, "click.calibration.shift.weights."), strict=True)
    slopes = np.concatenate([weights[0, weights.shape[1] - side.numbers :] for side, weights in sides])
    logit = (logit_of(pctr) - numbers @ slopes - old["click.calibration.shift.bias"]) / old["click.calibration.scale"]
    held_out = current.manifest.metrics
    stood_for = current.history.rows * (held_out.get("randomized") or {}).get("rows", 0) / max(held_out["rows"], 1) / 2
    return np.column_stack(
        [pctr, np.full(len(pctr), stood_for / len(pctr)), np.ones(len(pctr)), logit, numbers]
    ).astype(np.float32)
