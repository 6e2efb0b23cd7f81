from topslot.cli.options import Json, Models
from topslot_training.cli.options import ConfigFile, Events, Logs, SkipBadRows, Version
from topslot_training.cli.output import show


def evaluate(
    logs: Logs,
    /,
    *,
    models: Models,
    version: Version = None,
    config: ConfigFile | None = None,
    events: Events = None,
    skip_bad_rows: SkipBadRows = False,
    json: Json = False,
) -> None:
    """Measure a version on a labelled log."""
    from topslot_training.commands.evaluate import evaluate
    from topslot_training.report import content

    result = evaluate(logs, models, version, config, events, skip_bad_rows)
    show(result, content.evaluation(result), json)
