import sys
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from topslot.cli.options import Json, Models
from topslot.errors import ConfigError
from topslot_training.cli.options import SkipBadRows
from topslot_training.cli.train import NOT_PROMOTED


def refresh(
    *,
    models: Models,
    table: Annotated[list[str], Parameter(consume_multiple=1, json_list=False, metavar="NAME=FILE")],
    no_promote: bool = False,
    skip_bad_rows: SkipBadRows = False,
    json: Json = False,
) -> None:
    """Add a version with the current weights and newer table rows.

    Args:
        table: A table's name in the config, and a file with its new or changed rows. Repeat it for other tables.
            The name may be left out if it is the file's own.
        no_promote: Add the version without making it current.
    """
    from dataclasses import asdict

    from topslot_training.commands.refresh import refresh
    from topslot_training.data.tables import named_table

    tables = dict(map(named_table, table))
    if not all(tables.values()) or len(tables) < len(table):
        raise ConfigError("give --table once for each table, as NAME=FILE; a folder or a glob names several files")
    found = refresh(models, tables, promote=not no_promote, skip_bad_rows=skip_bad_rows)
    print(dumps(asdict(found)) if json else found)
    if found.reasons and not no_promote:
        print(f"To overrule: topslot models promote {found.version} --models {models}", file=sys.stderr)
        sys.exit(NOT_PROMOTED)
