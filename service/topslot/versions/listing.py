"""What `topslot models list` says of a folder of versions."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from topslot.errors import TopslotError
from topslot.versions.manifest import read_manifest, verify_files
from topslot.versions.store import ModelStore

_HEADER = ["", "version", "history", "data (UTC)", "parent", "gate", "method", "held-out log loss"]
_UNKNOWN = "-"


def listing(models: str | Path) -> dict[str, Any]:
    """Oldest first. A version's `history` is how many rollbacks away it is, or None if none would reach it."""
    store = ModelStore(models)
    versions, current = store.versions(), store.current()
    history = [version for version in store.history() if version in versions]
    entries = [
        _details(store.root / version, verify=version == current)  # reading every version's tables would be slow
        | {"version": version, "current": version == current}
        | {"history": history.index(version) if version in history else None}
        for version in versions
    ]
    return {"current": current, "split": msgspec.to_builtins(store.split()), "versions": entries}


def _details(folder: Path, verify: bool) -> dict[str, Any]:
    try:
        manifest = read_manifest(folder)
        if verify:
            verify_files(folder, manifest)
    except TopslotError as error:
        return {"error": str(error)}
    training = manifest.training  # format 1 kept only some of these
    return manifest.summary() | {
        "span": training.get("span") or (manifest.fitted_until and [None, manifest.fitted_until]),
        "parent": training.get("refreshed_from") or training.get("warm_start"),
        "verdict": (training.get("gate") or {}).get("verdict"),
    }


def as_table(found: dict[str, Any]) -> str:
    rows = [_HEADER, *(_row(entry, found["split"]) for entry in found["versions"])]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADER))]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join(lines + [entry["error"] for entry in found["versions"] if "error" in entry])


def _row(entry: dict[str, Any], split: dict[str, Any] | None) -> list[str]:
    place = {None: _UNKNOWN, 0: "current"}.get(entry["history"], f"{entry['history']} back")
    if split and split["version"] == entry["version"]:
        place = f"split, {100 * split['share']:g}%"
    span = " to ".join(map(_minute, entry["span"])) if entry.get("span") else None
    loss = entry.get("metrics", {}).get("log_loss")
    details = [span, entry.get("parent"), entry.get("verdict"), entry.get("method", "damaged"), loss and f"{loss:.4f}"]
    return ["*" if entry["current"] else "", entry["version"], place, *(detail or _UNKNOWN for detail in details)]


def _minute(time: float | None) -> str:
    return "?" if time is None else f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"
