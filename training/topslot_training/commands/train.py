"""`topslot train`: a log in, a verified version out, promoted if nothing speaks against it."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version as release
from pathlib import Path
from typing import Any

import torch

from topslot.errors import LogError
from topslot.versions.manifest import Manifest
from topslot.versions.store import ModelStore
from topslot_training.config import Config, load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.log import Log
from topslot_training.data.reading.files import Sources
from topslot_training.methods.conversion.table import default_method
from topslot_training.methods.conversion.task import Task, clicks_by_outcome
from topslot_training.model.outcome import OutcomeTower, Servable
from topslot_training.release.gate import features_only_current_needs, objection
from topslot_training.release.publish import write_version
from topslot_training.release.warm_start import Earlier
from topslot_training.report.pages import REPORT, training_page
from topslot_training.runtime.process_group import join_process_group
from topslot_training.runtime.progress import say
from topslot_training.session import HeldOut, Session, check_request, pick_device
from topslot_training.trainer.checkpoints import Checkpoints

_SLOW_IMPORTS = ("torch._dynamo", "onnxscript.function_libs.torch_lib.ops")
"""The optimiser and the exporter load these on first use. Reading the log leaves time for it."""


@dataclass(frozen=True)
class Trained:
    folder: Path
    manifest: Manifest
    promoted: bool
    objection: str | None
    """Why the version is not fit to take over, if it is not."""


def train(
    logs: Sources,
    config: str | Path | Config,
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
) -> Trained | None:
    """Add a version to `models`. Under torchrun every rank calls this, and all but the first get None."""
    config, store = load_config(config), ModelStore(models)
    check_request(config, [method], [conversion_method] if conversion_method else [], seed)
    place = pick_device(device)
    store.root.mkdir(parents=True, exist_ok=True)
    earlier = Earlier(store.folder(), config, method) if warm_start else None
    with (
        join_process_group(device) as group,
        open_logs(logs, config, events, clicks, conversions) as joined,
        torch.random.fork_rng([]),
    ):
        files, opened, decisions = joined.files, joined.config, joined.decisions
        conversion_method = (conversion_method or default_method(opened)) if opened.outcome else None
        after = earlier.manifest.fitted_until if earlier and opened.columns.time else None
        extras = features_only_current_needs(store, config, files) if group.size == 1 else []
        respell = bool(earlier and earlier.encoding.schema.respell)
        top = earlier.manifest.training["top_position"] if earlier else 1
        read = partial(Log, files, opened, group, respell=respell, top=1 if decisions else top)
        with ThreadPoolExecutor(1) as pool:
            pool.map(import_module, _SLOW_IMPORTS)
            log = read(after=after, extras=extras)
        outcome_log = log
        if after is not None and config.outcome and (hours := config.conversion.window_hours):
            outcome_log = read(after=after - 3600 * hours)  # these have matured since
        session = Session(log, seed, place, earlier)
        run = _name_of_run(log, method, conversion_method, seed, earlier and earlier.manifest.version)
        checkpoints = Checkpoints(store.root, run, config.training.checkpoint_seconds, group)
        session.trainer.checkpoints = checkpoints
        model, held_out, record = _fit(session, method, conversion_method, outcome_log)
        held_out_rows = log.part(log.part_count)
        if not group.leads:
            return None
        record["training"] |= {
            "config": config.model_dump(),
            "top_position": min(top, log.top),
            "warm_start": earlier and earlier.manifest.version,
        }
        say("exporting and verifying")
        with store.draft() as (version, folder):
            fields = {"version": version, "method": method, "conversion_method": conversion_method, **record}
            manifest = write_version(folder, session.job, model, session.evidence, **fields)
            (folder / REPORT).write_text(training_page(manifest), "utf-8")
        checkpoints.clear()
    reason = objection(store, held_out_rows, held_out)
    if promote and not reason:
        store.promote(version)
    return Trained(store.root / version, manifest, promote and not reason, reason)


def _fit(
    session: Session, method: str, conversion_method: str | None, outcome_log: Log
) -> tuple[Servable, HeldOut, dict[str, Any]]:
    """The finished networks, and the manifest's `metrics` and `training`."""
    log, earlier, parts = session.job.log, session.job.earlier, range(outcome_log.part_count + 1)
    keeps_tower = bool(conversion_method) and not _has_outcomes(outcome_log, parts, earlier)
    fit, held_out = session.fit_clicks(method)
    metrics, model = held_out.scorecards().summary(), Servable(fit.network)
    session.finish(fit)
    if earlier and keeps_tower:
        tower = OutcomeTower(fit.network, session.job.encoding)
        earlier.restore_tower(tower, session.job.encoding)
        model = Servable(fit.network, tower)
    elif conversion_method:
        task = Task(replace(session.job, log=outcome_log), fit.network, parts)
        trial = session.try_outcomes(fit, [conversion_method]).get(conversion_method)
        model = Servable(fit.network, session.fit_outcomes(task, conversion_method), task.grades)
        metrics["conversion"] = trial and trial.summary()
        fit.notes["propensities"] = task.propensities.summary()
    training = fit.notes | {
        "topslot": release("topslot"),
        "seed": session.job.seed,
        "rows": log.rows,
        "raw_ctrs": session.job.observed_ctrs.tolist(),
        "left_out": dict(log.findings.counts),
        "stages": [{"name": name, **asdict(progress)} for name, progress in session.trainer.stages],
    }
    return model, held_out, {"metrics": metrics, "training": training}


def _has_outcomes(log: Log, parts: range, earlier: Earlier | None) -> bool:
    """Having none is an error before any time is spent, unless a warm start has a pcvr to keep."""
    try:
        clicks_by_outcome(log, parts)
    except LogError:
        if not (earlier and "pcvr" in earlier.manifest.outputs):
            raise
        say("pcvr stays as it was, since the new clicks all have the same outcome")
        return False
    return True


def _name_of_run(log: Log, *options: object) -> str:
    """The same for the same rows, config, options and number of ranks."""
    content = log.sample.hash_rows().to_numpy().tobytes() + log.clicks.tobytes() + log.views.tobytes()
    return hashlib.sha256(
        content + repr((log.config, log.group.size, release("topslot"), options)).encode()
    ).hexdigest()[:16]
