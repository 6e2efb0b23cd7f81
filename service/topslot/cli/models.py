"""`topslot models`: the verbs that manage a folder of versions."""

import sys
from json import dumps
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.types import NonNegativeInt
from cyclopts.validators import Number

from topslot.cli.options import Json, Models
from topslot.errors import ConfigError


def list_versions(*, models: Models, json: Json = False) -> None:
    """Show every version with its data, parent and gate verdict; * marks the current one."""
    from topslot.versions.listing import as_table, listing

    found = listing(models)
    print(dumps(found) if json else as_table(found))


def promote(version: str, /, *, models: Models, json: Json = False) -> None:
    """Verify a version and make it current."""
    from topslot.scorer import Scorer
    from topslot.versions.store import ModelStore

    Scorer.load(models, version)  # refuses a damaged one
    ModelStore(models).promote(version)
    _show_current(version, json)


def rollback(*, models: Models, json: Json = False) -> None:
    """Return to the version that was current before."""
    from topslot.scorer import Scorer
    from topslot.versions.store import ModelStore

    store = ModelStore(models)
    Scorer.load(models, store.previous())  # refuses a damaged one
    _show_current(store.rollback(), json)


def split(
    version: str | None = None,
    /,
    *,
    models: Models,
    share: Annotated[float, Parameter(validator=Number(gt=0, lt=1))] = 0.1,
    by: str | None = None,
    stop: bool = False,
    json: Json = False,
) -> None:
    """Give a share of the traffic to a second version, until --stop, a promotion or a rollback.

    Args:
        version: The version to try beside the current one.
        share: Its share of the units.
        by: The context feature whose values are the units, or context.KEY for a key that is no feature.
            Without it, each request is a unit.
        stop: End the split.
    """
    from msgspec import to_builtins

    from topslot.scorer import Scorer
    from topslot.versions.split import unit_key
    from topslot.versions.store import ModelStore

    if stop == (version is not None):
        raise ConfigError("give either the version to try or --stop")
    store = ModelStore(models)
    if version is None:
        store.stop_split()
        print(dumps({"split": None}) if json else f"{store.current()} gets all traffic")
        return
    current, tried = (Scorer.load(models, name).manifest.encoder for name in (None, version))  # verifies both
    started = store.start_split(version, share, by and unit_key(by, [current, tried]))
    if needed := tried.newly_required(current):
        print(f"topslot: {version} refuses requests that leave out {', '.join(needed)}", file=sys.stderr)
    print(dumps({"split": to_builtins(started)}) if json else started.describe())


def prune(*, models: Models, keep: NonNegativeInt = 10, json: Json = False) -> None:
    """Delete old versions, but never the current, the previous, a split's or one in use.

    Args:
        keep: How many of the newest to keep.
    """
    from topslot.versions.store import ModelStore

    removed = ModelStore(models).prune(keep)
    print(dumps({"removed": removed}) if json else f"removed {', '.join(removed) or 'nothing'}")


def _show_current(version: str, as_json: bool) -> None:
    print(dumps({"current": version}) if as_json else f"{version} is now current")


def models_app() -> App:
    app = App(name="models", help="List, promote, roll back, split or prune versions.", version_flags=[])
    app.command(list_versions, name="list")
    for verb in (promote, rollback, split, prune):
        app.command(verb)
    return app
