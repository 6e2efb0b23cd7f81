"""From what a user names, be it paths or frames, to the `LogFile`s that read it."""

from collections.abc import Sequence
from itertools import groupby
from os import PathLike, fspath
from pathlib import Path

import polars as pl

from topslot.errors import LogError
from topslot.features.frames import Frame, is_frame
from topslot_training.config import FramePath, Reading
from topslot_training.data.reading.base import LogFile
from topslot_training.data.reading.delimited import DelimitedFile
from topslot_training.data.reading.frames import open_frame, open_parquet
from topslot_training.data.reading.json_lines import JsonLinesFile
from topslot_training.data.reading.listing import ENDING, list_paths
from topslot_training.data.reading.views import bundled, with_folders

__all__ = ["LogFile", "Source", "Sources", "find_files", "find_sources", "open_sources"]


type Source = str | Path | Frame | pl.LazyFrame
type Sources = Source | Sequence[Source]

_OTHER_FORMATS = {".xlsx": "an Excel workbook", ".xls": "an Excel workbook", ".orc": "ORC", ".avro": "Avro"}
_OTHER_FORMATS |= dict.fromkeys([".tar", ".tgz"], "a tar archive") | dict.fromkeys([".arrow", ".feather"], "Arrow")


def find_files(sources: Sources, reading: Reading | None = None) -> list[LogFile]:
    """Files, folders, globs, s3:// addresses and frames, ready to be read by the config's `reading`."""
    return open_sources(find_sources(sources), reading or Reading())


def find_sources(sources: Sources) -> list[Source]:
    """Each file's path, and each frame. A file named twice is listed once, and one of no bytes not at all."""
    found: dict[object, Source] = {}
    for source in sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]:
        if isinstance(source, FramePath):
            found[id(source)] = source.frame
        elif is_frame(source):
            found[id(source)] = source
        elif isinstance(source, str | PathLike):
            found |= {path if "://" in path else Path(path).resolve(): path for path in list_paths(fspath(source))}
        else:
            raise LogError(f"rows come from a path, a frame or an Arrow table, not from a {type(source).__name__}")
    filled = [source for key, source in found.items() if not isinstance(key, Path) or key.stat().st_size]
    if not filled:
        raise LogError(f"{next(iter(found.values()), 'the list of logs')} is empty")
    return filled


def open_sources(sources: Sequence[Source], reading: Reading) -> list[LogFile]:
    files: list[LogFile] = []
    for are_paths, run in groupby(sources, lambda source: isinstance(source, str)):
        if are_paths:
            files += bundled([with_folders(_open(str(path), reading)) for path in run])
        else:
            files += [open_frame(frame, reading) for frame in run]
    return files


def _open(path: str, reading: Reading) -> LogFile:
    if other := next((_OTHER_FORMATS[s] for s in Path(path.lower()).suffixes[-2:] if s in _OTHER_FORMATS), None):
        raise LogError(f"{path} is {other}, which topslot does not read: save its rows as Parquet or CSV")
    ending = found[1].lower() if (found := ENDING.search(path)) else ""
    if ending in ("jsonl", "ndjson", "json"):
        return JsonLinesFile(path, reading)
    if ending in ("parquet", "parq", "pq") or (not ending and _starts_as_parquet(path)):
        return open_parquet(path, reading)
    return DelimitedFile(path, reading)


def _starts_as_parquet(path: str) -> bool:
    if "://" in path:
        return False
    with Path(path).open("rb") as file:
        return file.read(4) == b"PAR1"
