"""Writes a trained model into a version's folder."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from topslot.features.schema import Feature
from topslot.scorer import Scorer
from topslot.versions.manifest import VOCABULARY, Manifest, Probe, checksum, write_manifest
from topslot_training.data.encoding import EMBEDDED_FROM
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.rows import feature_column
from topslot_training.job import Job
from topslot_training.model.outcome import Servable
from topslot_training.release.export import export_graph, torch_outputs
from topslot_training.release.warm_start import save_state
from topslot_training.stats.curve.measure import Evidence

_TYPICAL = 8
_UNSEEN = "never seen"


def probe_columns(job: Job) -> dict[str, list[Any]]:
    """Typical values of each feature, then an unseen and a missing one. No rare id is among them."""
    batch, _ = next(numbered_batches(job.log.files[0], [f.name for f in job.encoding.schema.features]))

    def typical(feature: Feature) -> list[Any]:
        if feature.kind == "numeric":
            numbers = job.log.sample[feature_column(feature.name)].to_numpy()
            numbers = numbers[np.isfinite(numbers)]
            levels = [0.5, 0.75, *np.linspace(0.02, 0.98, _TYPICAL - 2)]
            return [*np.quantile(numbers if len(numbers) else [0.0], levels, method="nearest").tolist(), 1e30, None]
        column = batch[feature.name]
        if feature.kind == "list":
            column = values.lists(column).explode(empty_as_null=True)
        common = Counter(values.texts(column).drop_nulls()).most_common(_TYPICAL)
        texts = ([text for text, count in common if text and count >= EMBEDDED_FROM] or ["example"]) * _TYPICAL
        if feature.kind == "list":
            return [*(texts[i : i + 1 + i % 3] for i in range(_TYPICAL)), [_UNSEEN], []]
        return [*texts[:_TYPICAL], _UNSEEN, None]

    return {feature.name: typical(feature) for feature in job.encoding.schema.features}


def write_version(folder: Path, job: Job, model: Servable, evidence: Evidence, **fields: Any) -> Manifest:
    """`fields` are the manifest's that only the caller knows. The folder is opened as the service would."""
    encoder, columns, bypass = job.encoding.encoder, probe_columns(job), model.click.bypass
    model = model.cpu().eval()
    encoder.vocabulary.save(folder / VOCABULARY)
    save_state(folder, model, job.encoding, evidence)
    outputs = torch_outputs(model, encoder.encode(columns) | {"position_ctr": bypass.table[0, :1]})
    fields["training"]["served_widths"] = export_graph(model, job.encoding, columns, folder)
    manifest = Manifest(
        created=datetime.now(UTC),
        encoder=encoder.schema,
        outputs=list(outputs),
        curve=job.curve,
        position_ctrs=bypass.table[0].tolist(),
        held=bypass.held,
        fitted_until=job.log.span and job.log.span[1],
        probe=Probe(columns=columns, outputs={name: found.tolist() for name, found in outputs.items()}),
        checksums={path.name: checksum(path) for path in sorted(folder.iterdir())},
        **fields,
    )
    write_manifest(folder, manifest)
    Scorer(folder)
    return manifest
