import sys
from typing import Annotated

from cyclopts import Parameter

from topslot.cli.options import Json, Models
from topslot_training.cli.options import (
    CONVERSION_METHODS,
    METHODS,
    Clicks,
    ConfigFile,
    Conversions,
    Device,
    Events,
    Logs,
    Seed,
    SkipBadRows,
    read_config,
)
from topslot_training.cli.output import show

NOT_PROMOTED = 3
"""The exit status when a version was made, but something spoke against promoting it."""


def train(
    logs: Logs,
    /,
    *,
    config: ConfigFile,
    models: Models,
    method: Annotated[str, Parameter(help=f"One of {METHODS}.")] = "adversarial",
    conversion_method: Annotated[
        str | None,
        Parameter(help=f"One of {CONVERSION_METHODS}. By default snips if the config gives propensities, else naive."),
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    warm_start: bool = False,
    no_promote: bool = False,
    skip_bad_rows: SkipBadRows = False,
    json: Json = False,
) -> None:
    """Train on a log and add a version.

    Args:
        warm_start: Go on from the current version, with the rows that are newer than it.
        no_promote: Add the version without making it current.
    """
    from topslot_training.commands.train import train
    from topslot_training.report.pages import REPORT
    from topslot_training.report.training import training
    from topslot_training.runtime.progress import leads, say

    trained = train(
        logs,
        read_config(config, skip_bad_rows),
        models,
        method=method,
        conversion_method=conversion_method,
        seed=seed,
        device=device,
        events=events,
        clicks=clicks,
        conversions=conversions,
        warm_start=warm_start,
        promote=not no_promote,
    )
    version, report = trained.manifest.version, trained.folder / REPORT
    result = trained.manifest.summary() | {
        "promoted": trained.promoted,
        "objection": trained.objection,
        "report": str(report),
    }
    status = "is now current" if trained.promoted else "is kept, but not promoted"
    if leads():
        show(result, [*training(trained.manifest).blocks(), f"{version} {status}. Its report is {report}"], json)
    if trained.objection:
        say(
            f"topslot: not promoted: {trained.objection}.\n"
            f"To overrule: topslot models promote {version} --models {models}"
        )
        sys.exit(0 if no_promote else NOT_PROMOTED)
