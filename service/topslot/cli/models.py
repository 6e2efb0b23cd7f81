"""`topslot models`: the verbs that manage a folder of versions."""

from json import dumps
from typing import Any

from cyclopts import App
from cyclopts.types import NonNegativeInt

from topslot.cli.options import Json, Models
from topslot.errors import TopslotError


def list_versions(*, models: Models, json: Json = False) -> None:
    """Show every version; * marks the current one."""
    from topslot.versions.manifest import read_manifest, verify_files
    from topslot.versions.store import ModelStore

    store = ModelStore(models)
    current = store.current()
    versions: list[dict[str, Any]] = []
    for version in store.versions():
        try:
            manifest = read_manifest(store.root / version)
            if version == current:  # reading every version's tables would be slow
                verify_files(store.root / version, manifest)
            details = manifest.summary()
        except TopslotError as error:
            details = {"error": str(error)}
        versions.append(details | {"version": version, "current": version == current})
    if json:
        print(dumps({"current": current, "versions": versions}))
        return
    for entry in versions:
        loss = entry.get("metrics", {}).get("log_loss")
        quality = "" if loss is None else f"  held-out log loss {loss:.4f}"
        print(
            f"{'*' if entry['current'] else ' '} {entry['version']}  {entry.get('error') or entry['method']}{quality}"
        )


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


def prune(*, models: Models, keep: NonNegativeInt = 10, json: Json = False) -> None:
    """Delete old versions, but never the current, the previous or one in use.

    Args:
        keep: How many of the newest to keep.
    """
    from topslot.versions.store import ModelStore

    removed = ModelStore(models).prune(keep)
    print(dumps({"removed": removed}) if json else f"removed {', '.join(removed) or 'nothing'}")


def _show_current(version: str, as_json: bool) -> None:
    print(dumps({"current": version}) if as_json else f"{version} is now current")


def models_app() -> App:
    app = App(name="models", help="List, promote, roll back or prune versions.", version_flags=[])
    app.command(list_versions, name="list")
    for verb in (promote, rollback, prune):
        app.command(verb)
    return app
