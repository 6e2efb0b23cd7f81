from typing import Annotated, Literal

from cyclopts import Parameter

from topslot.cli.options import Json
from topslot_training.cli.options import Clicks, Conversions, Events, Logs, ReportIfAsked
from topslot_training.cli.output import show, write_page


def experiment(
    decisions: Annotated[
        Logs, Parameter(help="The service's decision logs: files, folders, globs or s3:// addresses.")
    ],
    /,
    *,
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    version: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    metric: Literal["revenue", "clicks", "conversions", "order_value"] | None = None,
    lift: float | None = None,
    value: Annotated[str | None, Parameter(metavar="COLUMN")] = None,
    report: ReportIfAsked = None,
    json: Json = False,
) -> None:
    """Show what each version earned during a split.

    Args:
        version: Judge the split that tried this version, and not the latest.
        metric: What decides; by default revenue, or clicks where nothing was charged.
        lift: The change worth finding, such as 0.02, for the traffic still needed; by default the one seen.
        value: The events' column of order values, if its name is not a usual one.
    """
    from topslot_training.commands.experiment import experiment
    from topslot_training.report.experiment import trial

    result = experiment(
        decisions,
        events,
        clicks=clicks,
        conversions=conversions,
        version=version,
        metric=metric,
        lift=lift,
        value=value,
    )
    show(result, trial(result).blocks(), json)
    if report:
        write_page(trial(result), report, "experiment")
