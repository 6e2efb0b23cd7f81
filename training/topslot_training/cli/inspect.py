from topslot.cli.options import Json
from topslot_training.cli.options import ConfigFile, Logs
from topslot_training.cli.output import show


def inspect(
    logs: Logs, /, *, config: ConfigFile | None = None, write_config: str | None = None, json: Json = False
) -> None:
    """Audit a log, and guess a config for it.

    Args:
        write_config: Write a config that trains as it is to this file.
    """
    from topslot_training.commands.inspect import inspect
    from topslot_training.report import content
    from topslot_training.runtime.progress import say

    result = inspect(logs, config, write_config)
    show(result, content.audit(result), json)
    if write_config:
        say(f"wrote {write_config}")
