"""A decision log's files, on disk or in a bucket, handed to the service's own reader."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from topslot.decisions.reader import DecisionReader, lines_of
from topslot.decisions.records import MARK
from topslot.errors import LogError
from topslot_training.data.reading.lines import line_blocks


def is_decision_log(source: object) -> bool:
    """A file that a service has only just begun has no whole line yet, and is known by its name."""
    if not isinstance(source, str) or "json" not in (name := Path(source).name.lower()):
        return False
    first = next(_lines(source), b"")
    return first.startswith(MARK) or (name.startswith("decisions-") and MARK.startswith(first))


def read_records(path: str) -> DecisionReader:
    return DecisionReader(_lines(path), path)


def _lines(path: str) -> Iterator[bytes]:
    """A local file may still be growing, and so may end inside a character or a compressed block."""
    if "://" in path:
        try:
            yield from (line for block in line_blocks(path) for line in block["line"].cast(pl.Binary))
        except LogError as error:
            if "incomplete frame" not in str(error):
                raise
            raise LogError(
                f"{path} was copied while it was open, or left by a crash, and a bucket's files must be whole. "
                "Copy it again, read it from a local disk, or mend it with `zstdcat FILE | zstd -o NEW`"
            ) from error
    else:
        with Path(path).open("rb") as file:
            yield from lines_of(file, path)
