from typing import Annotated

from cyclopts import Parameter

from topslot.cli.options import Json, Models
from topslot_training.cli.options import (
    Baseline,
    Bid,
    Clicks,
    ConfigFile,
    Conversions,
    Events,
    Logs,
    ReportIfAsked,
    SkipBadRows,
    Version,
)
from topslot_training.cli.output import show, write_page


def evaluate(
    logs: Logs,
    /,
    *,
    models: Models,
    version: Version = None,
    baseline: Baseline = None,
    against: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    by: Annotated[list[str] | None, Parameter(metavar="COLUMN", json_list=False)] = None,
    bid: Bid = None,
    config: ConfigFile | None = None,
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    skip_bad_rows: SkipBadRows = False,
    report: ReportIfAsked = None,
    json: Json = False,
) -> None:
    """Measure a version on a labelled log, by itself and beside what runs today.

    Args:
        against: Another version to compare with, by its name or as `current`.
        by: Also measure each value of this column, or each quantile of a number. It may be repeated.
    """
    from topslot_training.commands.evaluate import evaluate
    from topslot_training.report.evaluation import evaluation

    result = evaluate(
        logs,
        models,
        version,
        config,
        events,
        skip_bad_rows,
        baseline=baseline,
        against=against,
        by=by or (),
        bid=bid,
        clicks=clicks,
        conversions=conversions,
    )
    show(result, evaluation(result).blocks(), json)
    if report:
        write_page(evaluation(result), report, "evaluate")
