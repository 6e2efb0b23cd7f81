from topslot.cli.options import Json
from topslot_training.cli.options import Clicks, ConfigFile, Conversions, Events, Logs, Report, SkipBadRows, read_config
from topslot_training.cli.output import show, write_page


def diagnose(
    logs: Logs,
    /,
    *,
    config: ConfigFile,
    segment: str | None = None,
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    skip_bad_rows: SkipBadRows = False,
    report: Report = None,
    json: Json = False,
) -> None:
    """Measure the position curve, and find the click model that explains a log.

    Args:
        segment: Also measure the curve for each value of this column.
    """
    from topslot_training.commands.diagnose import diagnose
    from topslot_training.report.diagnosis import diagnosis

    result = diagnose(logs, read_config(config, skip_bad_rows), segment, events, clicks, conversions)
    show(result, diagnosis(result).blocks(), json)
    write_page(diagnosis(result), report, "diagnose")
