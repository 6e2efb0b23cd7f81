"""The files that a path, a folder, a glob or an s3:// address stands for."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from topslot.errors import LogError
from topslot_training.data.reading.base import naming
from topslot_training.runtime.progress import say

_PACKED = r"(\.(gz|gzip|zst|zstd|bz2|xz))?$"
ENDING = re.compile(r"\.(csv|tsv|tab|txt|zip|jsonl|ndjson|json|parquet|parq|pq)" + _PACKED, re.IGNORECASE)
_WAREHOUSE_PART = re.compile(r"(^|/)(part-(\w-)?\d+[-\w]*|\d{6}_\d+(_copy_\d+)?|\d{4}_part_\d+)" + _PACKED)
"""Hadoop, Hive and Redshift give their files no ending."""
_TABLES = {
    "Delta": "_delta_log/*.json",
    "Iceberg": "metadata/*.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


def list_paths(source: str) -> list[str]:
    """In order of name. In a folder, names that start with . or _ are bookkeeping, as Spark's _temporary is."""
    if Path(source).is_file():
        return [source]
    paths = _remote(source) if "://" in source else _local(source)
    logs = {path for path in paths if ENDING.search(path) or _WAREHOUSE_PART.search(path)}
    if others := sorted(set(paths) - logs):
        say(f"passing over {len(others)} files that are not logs by their ending, such as {others[0]}")
    if not logs:
        raise LogError(f"{source}: no CSV, TSV, JSON Lines or Parquet file is there")
    return sorted(logs)


def visible(paths: Iterable[str], source: str) -> list[str]:
    """Those with no hidden name below the part of `source` that was written out in full."""
    depth = len(re.split(r"[^/]*[*?[]", source)[0].rstrip("/").split("/")) if not re.match(r"[^/]*[*?[]", source) else 0
    return [path for path in paths if not any(map(_is_hidden, path.split("/")[depth:]))]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _local(source: str) -> list[str]:
    matches = [source] if Path(source).is_dir() else visible(glob.glob(source, recursive=True), source)  # noqa: PTH207
    paths = [path for match in matches for path in _files_under(Path(match))]
    for folder in {folder for path in paths for folder in path.absolute().parents}:
        for kind, marker in _TABLES.items():
            if any(folder.glob(marker)):
                raise _table_refused(str(folder), kind)
    return list(map(str, paths))


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for child in path.iterdir() if not _is_hidden(child.name) for file in _files_under(child)]


def _remote(source: str) -> list[str]:
    from polars.io._expand_paths import _expand_paths  # private, but polars has no public way to list a bucket

    pattern = source if ENDING.search(source) or "*" in source else source.rstrip("/") + "/**/*"
    with naming(source):
        paths = _expand_paths(pattern).collect()["path"].to_list()
    for kind, marker in _TABLES.items():
        if any(PurePosixPath(path).match(marker) for path in paths):
            raise _table_refused(source, kind)
    return visible(paths, pattern)


def _table_refused(folder: str, kind: str) -> LogError:
    return LogError(
        f"{folder} is a table in the {kind} format, whose files include rows that were deleted or rewritten. "
        "Export it as Parquet, or read it with its own library and pass the frame in Python"
    )
