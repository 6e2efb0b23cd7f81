"""Writes a trained model into a version's folder."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from topslot.features.encoder import Encoder
from topslot.versions.manifest import Manifest, Probe, checksum, write_manifest
from topslot_training.data.table_stamps import save_stamps, stamps_of
from topslot_training.methods.training import Model
from topslot_training.release.export import export_graph, torch_outputs
from topslot_training.release.record import TrainingRecord
from topslot_training.release.state_files import save_state


def write_version(
    folder: Path,
    version: str,
    model: Model,
    record: TrainingRecord,
    metrics: dict[str, Any],
    probe: dict[str, list[Any]],
) -> Manifest:
    """The network is pruned on the way."""
    data, network = model.data, model.servable.cpu().eval()
    fitted, bypass = data.encoding.encoder, network.click.bypass
    tables = []
    for number, table in enumerate(data.log.source.tables):
        tables.append(fitted.store(folder, number, table.to_store(data.schema.features)))
        save_stamps(folder, number, stamps_of(table))
    encoder = Encoder(fitted.schema, fitted.vocabulary, fitted.projections, tables)
    encoder.save(folder)
    save_state(folder, model.state)
    outputs = torch_outputs(network, encoder.encode(probe) | {"position_ctr": bypass.table[0, :1]})
    record = record.model_copy(update={"served_widths": export_graph(network, encoder, probe, folder)})
    manifest = Manifest(
        version=version,
        created=datetime.now(UTC),
        method=model.method,
        conversion_method=model.conversion_method,
        encoder=encoder.schema,
        outputs=list(outputs),
        curve=data.curve,
        position_ctrs=bypass.table[0].tolist(),
        held=bypass.held,
        fitted_until=data.history.span and data.history.span[1],
        metrics=metrics,
        training=record.model_dump(mode="json"),
        probe=Probe(columns=probe, outputs={name: found.tolist() for name, found in outputs.items()}),
        checksums={path.name: checksum(path) for path in sorted(folder.iterdir())},
    )
    write_manifest(folder, manifest)
    return manifest
