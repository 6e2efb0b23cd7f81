"""What a version keeps so that training can go on from it, and how that is carried into new tables."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch
from torch import Tensor, nn

from topslot.errors import ConfigError
from topslot.scorer import Scorer
from topslot.versions.manifest import GRAPH
from topslot_training.config import Config, parse_config
from topslot_training.data.encoding import Encoding
from topslot_training.model.click import Calibration, ClickNetwork, Content
from topslot_training.model.outcome import OutcomeTower, Servable
from topslot_training.stats.curve.contests import Contests
from topslot_training.stats.curve.measure import Evidence

STATE = "training.safetensors"
_BY_ROW = ("keys", "fields", "counts")
_RECORDS, _TOWER_EFFECTS = "click.base.tables.records", "tower.effects.weight"
_EMBEDDINGS, _EFFECTS = "click.base.tables.embeddings.weight", "click.base.tables.effects"
_IN_THE_GRAPH = (_EMBEDDINGS, _EFFECTS, _TOWER_EFFECTS)


def save_state(folder: Path, model: Servable, encoding: Encoding, evidence: Evidence) -> None:
    state = {
        name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items() if name not in _IN_THE_GRAPH
    }
    state |= {name: torch.tensor(getattr(encoding, name)) for name in _BY_ROW}
    for source, by_segment in evidence.contests.items():
        for segment, contests in by_segment.items():
            state[f"contests.{source}.{segment}"] = torch.tensor(contests.evidence)
    (folder / STATE).write_bytes(safetensors.torch.save(state))


class Earlier:
    def __init__(self, folder: Path, config: Config, method: str) -> None:
        scorer = Scorer(folder)
        self.manifest = manifest = scorer.manifest
        before = parse_config(manifest.training["config"], folder)
        for what, then, now in [
            ("method", manifest.method, method),
            ("features", before.features.declared(), config.features.declared()),
            (
                "ad and query columns",
                (before.columns.ad, before.columns.query),
                (config.columns.ad, config.columns.query),
            ),
            ("network", before.network, config.network),
            ("bypass", before.training.bypass, config.training.bypass),
        ]:
            if then != now:
                raise ConfigError(f"a warm start needs the same {what} as version {manifest.version}")
        self._state = safetensors.torch.load_file(folder / STATE)
        for table in onnx.load(folder / GRAPH, load_external_data=False).graph.initializer:
            if table.name in (_RECORDS, _TOWER_EFFECTS):
                self._state[table.name] = torch.tensor(onnx.numpy_helper.to_array(table, str(folder)))
        if (records := self._state.pop(_RECORDS, None)) is not None:
            width, schema = config.network.embedding, manifest.encoder
            self._state[_EMBEDDINGS] = records[: schema.embedded + len(schema.fields), :width]
            self._state[_EFFECTS] = records[:, width + 1 :]
        self.encoding = Encoding(scorer.encoder, *(self._state[name].numpy() for name in _BY_ROW))

    def evidence(self) -> Evidence:
        evidence = Evidence()
        for name, wins in self._state.items():
            if name.startswith("contests."):
                _, source, segment = name.split(".", 2)
                evidence.add(source, segment, Contests(wins.numpy(), float(wins.sum())))  # type: ignore[arg-type]
        return evidence

    def wide_notes(self) -> dict[str, Any]:
        return {name: self.manifest.training[name] for name in ("counters", "effect_variances", "wide_prior")}

    def restore_clicks(self, network: ClickNetwork, encoding: Encoding) -> None:
        if "click.base.content.keep" in self._state:
            network.base.content = Content(network.base.sides, set()).requires_grad_(False)
        if "click.calibration.scale" in self._state:
            network.calibration = Calibration(network.base).requires_grad_(False)
        self._restore("click.", network, encoding)

    def restore_tower(self, tower: OutcomeTower, encoding: Encoding) -> bool:
        """False if the earlier version had none."""
        self._restore("tower.", tower, encoding)
        return "tower.wide.bias" in self._state

    @torch.no_grad()
    def _restore(self, prefix: str, module: nn.Module, encoding: Encoding) -> None:
        new_rows = encoding.encoder.vocabulary.lookup(self.encoding.keys, -1)
        new_rows[self.encoding.fallbacks] = encoding.fallbacks
        old_rows = np.arange(len(new_rows))
        for name, target in [*module.named_parameters(), *module.named_buffers()]:
            source: Tensor | None = self._state.get(prefix + name)
            if source is None:
                continue
            if prefix + name in (*_IN_THE_GRAPH, "tower.certainty"):
                kept = (old_rows < len(source)) & (new_rows >= 0) & (new_rows < len(target))
                target[new_rows[kept]] = source[old_rows[kept]].to(target)
            else:  # a Bypass's weights grow with the slots
                target[: len(source)] = source[: len(target)]
