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
from topslot.features.frames import is_frame
from topslot.features.parsed import Parsed
from topslot.features.schema import Feature, TableSchema
from topslot.features.tables import ABSENT, StoredTable, TableRows
from topslot.scorer import Scorer
from topslot.types import Bools
from topslot.versions.manifest import Probe, checksum, write_manifest
from topslot.versions.store import ModelStore
from topslot_training.config import FramePath
from topslot_training.data.features import FeatureReader
from topslot_training.data.reading.cells import Findings
from topslot_training.data.reading.files import Source, find_files
from topslot_training.data.scoring import config_of
from topslot_training.data.table_stamps import StampedTable, save_stamps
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
    models: str | Path, tables: Mapping[str, Source], *, promote: bool = True, skip_bad_rows: bool = False
) -> Refreshed:
    """`tables` gives a file or a frame for each table to update. Its rows replace older ones with the same key."""
    store, scorer = ModelStore(models), Scorer.load(models)
    old = scorer.encoder
    names = [table.name for table in old.schema.tables]
    if strange := [name for name in tables if name not in names]:
        raise ConfigError(f"version {scorer.version} has no table `{strange[0]}`: it has {', '.join(names) or 'none'}")
    parent, stored, counts, reasons = store.folder(scorer.version), list(old.tables), {}, list[str]()
    with store.draft() as (version, folder):
        for number, (name, before) in enumerate(StampedTable.all_of(scorer, parent).items()):
            if name not in tables:
                continue
            table = _read(scorer, old.schema.tables[number], before, tables[name], skip_bad_rows)
            keys = table.latest_keys["key"].to_numpy()
            reasons += _spoiled_features(old, before.stored, table.latest(before.features))
            stored[number] = old.store(
                folder, number, chain(before.stored.without(keys), table.latest(before.features))
            )
            save_stamps(folder, number, before.refreshed_with(table))
            added = (rows := len(stored[number].keys)) - len(before.stored.keys)
            counts[name] = {"added": added, "replaced": len(keys) - added, "rows": rows}
        _write(folder, parent, scorer, Encoder(old.schema, old.vocabulary, old.projections, stored), reasons)
    if promote and not reasons:
        try:
            store.promote(version, replacing=scorer.version)
        except VersionError as error:
            reasons.append(str(error))
    return Refreshed(version, promote and not reasons, counts, reasons)


def _read(scorer: Scorer, schema: TableSchema, before: StampedTable, given: Source, skip_bad_rows: bool) -> Table:
    """As training read the table, though a file of the latest rows need not have its time column."""
    config = config_of(scorer).changed("reading", skip_bad_rows=skip_bad_rows)
    path = FramePath.of(given) if is_frame(given) else str(given)
    source, files = config.tables[schema.name], find_files(path, config.reading)
    for file in files:
        if lacking := [name for name in [schema.key, *schema.columns] if name not in file.columns]:
            raise LogError(f"{file.path} has no column `{lacking[0]}`, which table `{schema.name}` needs in every row")
    time = source.time if all(source.time in file.columns for file in files) else None
    features = [f for f in scorer.manifest.encoder.features if f.name in (schema.key, *schema.features)]
    findings, respell = Findings(), [f.name for f in features if f.respell]
    source = source.model_copy(update={"path": path, "time": time})
    table = read_table(schema.name, source, features, config.reading, findings, FeatureReader(), respell)
    newer = before.without_outdated(table)
    if outdated := len(table.latest_keys) - len(newer.latest_keys):
        findings.counts[f"keys of table `{schema.name}` are passed over, since the version has later rows"] = outdated
    for what, count in findings.counts.items():
        say(f"{count:,} {what}")
    return newer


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
    written = [file.name for file in folder.iterdir()]
    for file in parent.iterdir():
        if file.is_file() and file.name not in written:
            shutil.copyfile(file, folder / file.name)
    outputs = scorer.run(encoder.encode(columns), len(manifest.probe.outputs["pctr"]))
    training = manifest.training | {"refreshed_from": manifest.version, "trained": manifest.trained.isoformat()}
    if reasons:
        training["gate"] = manifest.training["gate"] | {"verdict": "cannot tell", "reasons": reasons}
    changes = {
        "created": datetime.now(UTC),
        "training": training,
        "probe": Probe(columns=columns, outputs={name: values.tolist() for name, values in outputs.items()}),
        "checksums": {name: checksum(folder / name) for name in sorted({*manifest.checksums, *written})},
    }
    write_manifest(folder, manifest.model_copy(update=changes))
