from typing import Annotated

from cyclopts import Parameter

from topslot.cli.options import Json
from topslot_training.cli.options import Clicks, ConfigFile, Conversions, Events, Logs, Several
from topslot_training.cli.output import show


def inspect(
    logs: Logs,
    /,
    *,
    config: ConfigFile | None = None,
    write_config: str | None = None,
    events: Events = None,
    clicks: Clicks = None,
    conversions: Conversions = None,
    table: Annotated[Several, Parameter(metavar="[NAME=]FILE...")] = None,
    column_names: Annotated[str | None, Parameter(metavar="A,B,...")] = None,
    json: Json = False,
) -> None:
    """Audit a log, and guess a config for it.

    Args:
        write_config: Write a config that trains as it is to this file.
        table: Tables of ads or queries to take features from. Each shares its key's name with the log.
        column_names: The names of the columns, for a log that has no header.
    """
    from topslot_training.commands.inspect import inspect
    from topslot_training.report.inspection import audit
    from topslot_training.runtime.progress import say

    names = [name.strip() for name in column_names.split(",")] if column_names else None
    result = inspect(
        logs,
        config,
        write_config,
        events=events,
        clicks=clicks,
        conversions=conversions,
        tables=table or (),
        column_names=names,
    )
    show(result, audit(result), json)
    if write_config:
        say(f"wrote {write_config}")
