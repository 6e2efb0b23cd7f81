"""`topslot train`: a log in, a verified version out, promoted if the gate passes it."""

import hashlib
import tempfile
from dataclasses import dataclass
from importlib.metadata import version as release
from pathlib import Path

import polars as pl

from topslot.errors import ConfigError, VersionError
from topslot.scorer import Scorer
from topslot.versions.manifest import Manifest, write_manifest
from topslot.versions.store import ModelStore
from topslot_training.config import Config, ConfigSource, load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.log import Log
from topslot_training.data.reading.files import Sources
from topslot_training.data.sizes import Sizes
from topslot_training.methods.conversion.table import default_method
from topslot_training.methods.prepared import prepare
from topslot_training.methods.training import (
    Model,
    OutcomeRows,
    check_outcome_columns,
    check_request,
    new_trainer,
    train_model,
)
from topslot_training.release.current import Current, open_current
from topslot_training.release.gate.judge import judge
from topslot_training.release.gate.verdict import Verdict
from topslot_training.release.intake import Intake, take_in
from topslot_training.release.probe import probe_columns
from topslot_training.release.publish import write_version
from topslot_training.release.record import metrics_of, record_of
from topslot_training.release.warm_start import require_same_model
from topslot_training.report.content import as_text
from topslot_training.report.pages import REPORT, training_page
from topslot_training.report.training import training
from topslot_training.runtime.process_group import join_process_group
from topslot_training.runtime.progress import say
from topslot_training.trainer.checkpoints import Checkpoints
from topslot_training.trainer.device import contained, pick_device
from topslot_training.trainer.loop import Trainer


@dataclass(frozen=True, repr=False)
class Trained:
    """A new version, and what became of it."""

    folder: Path
    manifest: Manifest
    promoted: bool
    objection: str | None
    """Why the version is not fit to take over, if it is not."""

    def __repr__(self) -> str:
        return as_text(training(self.manifest).blocks())


def train(
    logs: Sources,
    config: ConfigSource,
    models: str | Path,
    *,
    method: str = "adversarial",
    conversion_method: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    events: Sources | None = None,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    warm_start: bool = False,
    promote: bool = True,
    sizes: Sizes | None = None,
) -> Trained:
    """Add a version to `models`. Under torchrun every rank calls this, and gets the same outcome."""
    config, store, chosen = load_config(config), ModelStore(models), [conversion_method] if conversion_method else []
    check_request(config, [method], chosen, seed)
    place = pick_device(device)
    with join_process_group() as group, contained():
        if group.leads:
            _require_writable(store.root)
        current = open_current(store, required=warm_start) if group.leads or warm_start else None
        if current and warm_start:
            require_same_model(current, config, method)
        continued = current.outcome_parts if current and warm_start else ()
        with open_logs(logs, config, events, clicks, conversions, continued=continued) as opened:
            check_outcome_columns(opened.config, chosen)
            intake = take_in(opened, group, current, warm_start, sizes)
            data = prepare(intake.log, intake.history, intake.earlier)
        run = _name_of_run(
            intake.log, method, conversion_method, seed, warm_start and current and current.manifest.version
        )
        checkpoints = Checkpoints(store.root, run, config.training.checkpoint_seconds, group)
        trainer = new_trainer(data, seed, place, checkpoints)
        outcomes = (
            None
            if intake.clicks is None
            else OutcomeRows(conversion_method or default_method(data.config), intake.clicks, intake.until)
        )
        model = train_model(data, trainer, method, outcomes, intake.totals)
        recent = intake.log.tail(intake.log.sizes.replay // 2)

        def conclude() -> Trained:
            manifest, verdict = _release(store, config, model, trainer, intake, current, recent)
            checkpoints.clear()
            return _decide(store, manifest, verdict, promote)

        return group.from_leader(conclude, Trained)


def _decide(store: ModelStore, manifest: Manifest, verdict: Verdict, promote: bool) -> Trained:
    """Only a pass replaces a current version, and only the one that it was judged against."""
    fit = verdict.verdict == "pass" or (verdict.verdict == "cannot tell" and store.current() is None)
    objection = None if fit else "; ".join(verdict.reasons)
    if promote and fit:
        try:
            store.promote(manifest.version, replacing=verdict.against)
        except VersionError as error:
            objection = str(error)
    return Trained(store.root / manifest.version, manifest, promote and not objection, objection)


def _release(
    store: ModelStore,
    config: Config,
    model: Model,
    trainer: Trainer,
    intake: Intake,
    current: Current | None,
    recent: pl.DataFrame,
) -> tuple[Manifest, Verdict]:
    """Write the version, judge it as written, and keep the verdict in it."""
    say("exporting and verifying")
    record = record_of(
        model, trainer, config, intake.new, current.manifest.version if current and intake.earlier else None
    )
    probe = probe_columns(intake.log, model.data.schema.features, intake.common_values)
    with store.draft() as (version, folder):
        manifest = write_version(folder, version, model, record, metrics_of(model), probe)
        found = judge(Scorer(folder), model, recent, current, intake.findings)
        judged = {"gate": found.verdict.model_dump(mode="json"), "importance": found.importance, "slices": found.slices}
        manifest = manifest.model_copy(update={"training": manifest.training | judged})
        write_manifest(folder, manifest)
        (folder / REPORT).write_text(training_page(manifest), "utf-8")
    return manifest, found.verdict


def _require_writable(models: Path) -> None:
    try:
        models.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=models, buffering=0) as file:
            file.write(b"\0" * 4096)
    except OSError as error:
        raise ConfigError(f"cannot write in the models folder {models}: {error.strerror}") from error


def _name_of_run(log: Log, *options: object) -> str:
    """The same for the same rows, config, options and number of ranks."""
    content = log.sample["draw"].to_numpy().tobytes() + log.clicks.tobytes() + log.views.tobytes()
    return hashlib.sha256(
        content + repr((log.config, log.group.size, release("topslot"), options)).encode()
    ).hexdigest()[:16]
