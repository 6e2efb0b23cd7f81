from typing import Annotated

from cyclopts import Parameter

from topslot.cli.options import Json
from topslot_training.cli.options import (
    CONVERSION_METHODS,
    METHODS,
    Baseline,
    Bid,
    Clicks,
    ConfigFile,
    Conversions,
    Device,
    Events,
    Logs,
    Report,
    Seed,
    Several,
    SkipBadRows,
    read_config,
)
from topslot_training.cli.output import show, write_page


def compare(
    logs: Logs,
    /,
    *,
    config: ConfigFile,
    methods: Annotated[Several, Parameter(help=f"By default all of {METHODS}.")] = None,
    conversion_methods: Annotated[Several, Parameter(help=f"By default all of {CONVERSION_METHODS}.")] = None,
    baseline: Baseline = None,
    bid: Bid = None,
    seed: Seed = 0,
    device: Device = "cpu",
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    skip_bad_rows: SkipBadRows = False,
    report: Report = None,
    json: Json = False,
) -> None:
    """Train several methods on one split and tabulate them."""
    from topslot_training.commands.compare import compare
    from topslot_training.report.comparison import comparison

    result = compare(
        logs,
        read_config(config, skip_bad_rows),
        methods=methods,
        conversion_methods=conversion_methods,
        baseline=baseline,
        bid=bid,
        seed=seed,
        device=device,
        events=events,
        clicks=clicks,
        conversions=conversions,
    )
    show(result, comparison(result).blocks(), json)
    write_page(comparison(result), report, "compare")
