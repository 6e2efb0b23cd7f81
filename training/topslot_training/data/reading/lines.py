"""A text file, compressed or not, as blocks of whole lines."""

import bz2
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import polars as pl

from topslot.errors import LogError
from topslot_training.data.reading.base import naming

BLOCK_BYTES = 4 << 20
LONGEST_LINE = 16 << 20
_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, NotImplementedError, RuntimeError)

# Left alone, polars reads several hundred megabytes ahead. It takes this limit from the environment only.
os.environ.setdefault("POLARS_NDJSON_CHUNK_SIZE", str(1 << 20))


def line_blocks(path: str, size: int | None = None) -> Iterator[pl.DataFrame]:
    """Each `line` without its ending, and its `number`, in blocks of about `size` bytes."""
    with naming(path):
        if "://" in path:
            lines = pl.scan_lines(path, glob=False, row_index_name="number", row_index_offset=1)
            yield from lines.cast({"number": pl.Int64}).collect_batches(chunk_size=1 << 14)
            return
        start = 1
        for block in _byte_blocks(path, size or BLOCK_BYTES):
            _require_text(path, block, start)
            # The leading newline keeps polars from taking a block that starts with "x^" for compressed data.
            found = pl.read_lines(b"\n" + block)["line"].slice(1)
            yield pl.DataFrame({"number": pl.int_range(start, start := start + len(found), eager=True), "line": found})


def _byte_blocks(path: str, size: int) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            file = _decompressed(path, stack)
            while block := file.read(size):
                yield block + file.readline(LONGEST_LINE + 1)
    except _DAMAGE as error:
        raise LogError(f"{path} cannot be decompressed: {error}") from error


def _decompressed(path: str, stack: ExitStack) -> IO[bytes]:
    file = stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
    start = file.peek(8)
    if start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt")):
            raise LogError(f"{path} is a zip archive of {names[:5]}: unpack it, and name the files to read")
        return stack.enter_context(archive.open(names[0]))
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    return stack.enter_context(opener(file)) if opener else file


def _require_text(path: str, block: bytes, first_line: int) -> None:
    def refuse(offset: int, cause: str) -> LogError:
        return LogError(f"{path}, line {first_line + block.count(10, 0, offset)}: {cause}")

    if len(block) - (last := block.rfind(10, 0, -1) + 1) > LONGEST_LINE:
        raise refuse(last, f"it is longer than {LONGEST_LINE >> 20} MiB, the limit for a line")
    try:
        block.isascii() or block.decode()
    except UnicodeDecodeError as error:
        raise refuse(error.start, "it is not UTF-8 text; save the file as UTF-8") from error
