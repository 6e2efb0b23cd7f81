"""`topslot refresh`: a new version with the same weights and newer table rows. It needs no torch."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import numpy as np

from topslot.errors import ConfigError, LogError, VersionError
from topslot.features.encoder import Encoder
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature, TableSchema
from topslot.features.tables import ABSENT, StoredTable, TableRows
from topslot.scorer import Scorer
from topslot.types import Bools
from topslot.versions.manifest import Probe, checksum, write_manifest
from topslot.versions.store import ModelStore
from topslot_training.data.features import FeatureReader
from topslot_training.data.reading.cells import Findings
from topslot_training.data.reading.files import find_files
from topslot_training.data.scoring import config_of
from topslot_training.data.tables import Table, read_table
from topslot_training.runtime.progress import say

_FEWEST_COMPARED = 20  # with fewer changed rows, most of them losing a value may be intended


@dataclass(frozen=True)
class Refreshed:
    """What `refresh` made."""

    version: str
    promoted: bool
    tables: dict[str, dict[str, int]]
    """For each table, the keys that were `added` and `replaced`, and its `rows` now."""
    reasons: list[str]
    """What spoke against promoting it."""

    def __str__(self) -> str:
        lines = [
            f"{name}: {n['added']:,} added, {n['replaced']:,} replaced, {n['rows']:,} rows"
            for name, n in self.tables.items()
        ]
        status = "is now current" if self.promoted else "is kept, but not promoted"
        return "\n".join([*lines, *self.reasons, f"{self.version} {status}"])


def refresh(
    models: str | Path, tables: Mapping[str, str | Path], *, promote: bool = True, skip_bad_rows: bool = False
) -> Refreshed:
    """`tables` gives a file for each table to update. Its rows replace those with the same key, and the others stay."""
    store, scorer = ModelStore(models), Scorer.load(models)
    old = scorer.encoder
    names = [table.name for table in old.schema.tables]
    if strange := [name for name in tables if name not in names]:
        raise ConfigError(f"version {scorer.version} has no table `{strange[0]}`: it has {', '.join(names) or 'none'}")
    newer = {
        name: _read(scorer, old.schema.tables[names.index(name)], str(path), skip_bad_rows)
        for name, path in tables.items()
    }
    stored, counts, reasons = dict(zip(names, old.tables, strict=True)), {}, list[str]()
    with store.draft() as (version, folder):
        for name, table in newer.items():
            before, keys = stored[name], table.latest_keys["key"].to_numpy()
            reasons += _spoiled_features(old, before, table.latest(old.schema.features))
            pieces = chain(before.without(keys), table.latest(old.schema.features))
            stored[name] = old.store(folder, names.index(name), pieces)
            added = (rows := len(stored[name].keys)) - len(before.keys)
            counts[name] = {"added": added, "replaced": len(keys) - added, "rows": rows}
        encoder = Encoder(old.schema, old.vocabulary, old.projections, list(stored.values()))
        _write(folder, store.folder(scorer.version), scorer, encoder, reasons)
    if promote and not reasons:
        try:
            store.promote(version, replacing=scorer.version)
        except VersionError as error:
            reasons.append(str(error))
    return Refreshed(version, promote and not reasons, counts, reasons)


def _read(scorer: Scorer, schema: TableSchema, path: str, skip_bad_rows: bool) -> Table:
    """As training read the table, though a file of the latest rows need not have its time column."""
    config = config_of(scorer).changed("reading", skip_bad_rows=skip_bad_rows)
    source, files = config.tables[schema.name], find_files(path, config.reading)
    for file in files:
        if lacking := [name for name in [schema.key, *schema.columns] if name not in file.columns]:
            raise LogError(f"{file.path} has no column `{lacking[0]}`, which table `{schema.name}` needs in every row")
    time = source.time if all(source.time in file.columns for file in files) else None
    features = [f for f in scorer.manifest.encoder.features if f.name in (schema.key, *schema.features)]
    findings, respell = Findings(), [f.name for f in features if f.respell]
    source = source.model_copy(update={"path": path, "time": time})
    table = read_table(schema.name, source, features, config.reading, findings, FeatureReader(), respell)
    for what, count in findings.counts.items():
        say(f"{count:,} {what}")
    return table


def _spoiled_features(encoder: Encoder, stored: StoredTable, newer: Iterable[TableRows]) -> Iterator[str]:
    """Those that most of the replaced rows had a usable value of, and no longer do, as when prices come in cents."""
    had, lost = Counter[str](), Counter[str]()
    for piece in newer:
        rows = stored.rows_of(piece.keys)
        replaced = np.flatnonzero(rows != ABSENT)
        for name, before, _ in stored.take(rows[replaced]):
            if name in encoder.supplied:
                feature = encoder.schema.feature(name)
                was, now = _is_usable(feature, before), _is_usable(feature, piece.columns[name].take(replaced))
                had[name] += int(was.sum())
                lost[name] += int((was & ~now).sum())
    for name, count in had.items():
        if count >= _FEWEST_COMPARED and lost[name] > count / 2:
            how = (
                "missing or outside the range that training saw" if encoder.schema.feature(name).scaling else "missing"
            )
            yield f"`{name}` is now {how} in {lost[name]:,} of the {count:,} replaced rows that had it"


def _is_usable(feature: Feature, column: Parsed) -> Bools:
    if feature.scaling:
        return (column.values >= feature.scaling.low) & (column.values <= feature.scaling.high)
    return ~column.missing()


def _write(folder: Path, parent: Path, scorer: Scorer, encoder: Encoder, reasons: list[str]) -> None:
    """The probe rows take features from the tables, so they are scored again. `reasons` speak against the tables."""
    manifest, columns = scorer.manifest, scorer.manifest.probe.columns
    for file in parent.iterdir():
        if file.is_file() and not (folder / file.name).exists():
            shutil.copyfile(file, folder / file.name)
    outputs = scorer.run(encoder.encode(columns), len(manifest.probe.outputs["pctr"]))
    training = manifest.training | {"refreshed_from": manifest.version, "trained": manifest.trained.isoformat()}
    if reasons:
        training["gate"] = manifest.training["gate"] | {"verdict": "cannot tell", "reasons": reasons}
    changes = {
        "created": datetime.now(UTC),
        "training": training,
        "probe": Probe(columns=columns, outputs={name: values.tolist() for name, values in outputs.items()}),
        "checksums": {name: checksum(folder / name) for name in manifest.checksums},
    }
    write_manifest(folder, manifest.model_copy(update=changes))
