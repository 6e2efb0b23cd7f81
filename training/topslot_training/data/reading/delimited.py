"""CSV and TSV. Every cell is read as text, so nothing is inferred, and every line is accounted for."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from topslot_training.data.reading.base import Batch, LogFile, naming
from topslot_training.data.reading.header import Header, read_header
from topslot_training.data.reading.lines import line_blocks
from topslot_training.data.reading.quoting import Records, UnfinishedRecordError

_DECIMAL_COMMA = r'(^|;)[" ]*-?[\d.]+,\d+([eE][-+]?\d+)?[" ]*(;|$)'


class DelimitedFile(LogFile):
    untyped = numbers_as_text = True

    @cached_property
    def header(self) -> Header:
        return read_header(self.path, self.reading)

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(dict.fromkeys(self.header.names, pl.String()))

    @cached_property
    def decimal_comma(self) -> bool:
        """With semicolons, one number that has a decimal comma settles it for the whole file."""
        if self.reading.decimal or self.header.separator != ";":
            return self.reading.decimal == ","
        return any(block["line"].str.contains(_DECIMAL_COMMA).any() for block in line_blocks(self.path))

    @property
    def lacks_header(self) -> bool:
        return self.header.looks_like_values

    def describe_header(self) -> str:
        if self.lacks_header:
            return (
                f"its header is missing, since its first line holds values: {self.columns[:6]}. Name its "
                f"{len(self.columns)} columns in reading.column_names, or with `topslot inspect --column-names`"
            )
        hint = " (set reading.separator if it is not a comma, tab or semicolon)" * (len(self.columns) == 1)
        return super().describe_header() + hint

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        separator, columns = self.header.separator, self.columns
        wanted = sorted(map(columns.index, names)) or [0]
        top = separator.join(f"c{index}" for index in range(len(columns)))
        for records in self._records(keep_empty):
            text = pl.concat([pl.Series([top]), records["line"], pl.Series([""])]).str.join("\n").cast(pl.Binary)
            with naming(self.path):
                rows = pl.read_csv(text.item(), separator=separator, infer_schema=False, columns=wanted)
            yield pl.DataFrame({name: rows[f"c{columns.index(name)}"] for name in names}), records["number"]

    def _records(self, keep_empty: bool) -> Iterator[pl.DataFrame]:
        """Well-formed records, each with the number of its first line."""
        header = self.header
        records = Records(self.path, header.separator, len(header.names), self.reading.quoting)
        blocks = line_blocks(self.path)
        block = next(blocks, None)
        while block is not None:
            following = next(blocks, None)
            if block["number"][0] <= header.first_row:
                block = block.filter(pl.col("number") >= header.first_row)
                block = block.with_columns(pl.col("line").str.strip_prefix("\ufeff"))
            settled, unfinished = _settled(block, records, more=following is not None)
            if len(rows := settled.filter(self._is_row(settled["line"], keep_empty))):
                yield rows
            block = None if following is None else pl.concat([unfinished, following])

    def _is_row(self, lines: pl.Series, keep_empty: bool) -> pl.Series:
        """Blank lines and repeats of the header are not rows; nor, unless kept, is `,,,`."""
        header = self.header
        if len(header.names) == 1:
            return lines.is_not_null()
        filler = " " if keep_empty else ' "' + header.separator
        return (lines.str.strip_chars_start(filler) != "") & lines.ne_missing(header.line)


def _settled(block: pl.DataFrame, records: Records, more: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The block with its odd lines put in order, and the lines at its end that need the next block."""
    odd = (~block["line"].str.contains(records.pattern)).arg_true().to_list()
    if not odd:
        return block, block.clear()
    lines, numbers = block["line"].to_list(), block["number"]
    kept: list[str | None] = list(lines)
    done, end = 0, len(lines)
    for index in odd:
        if index < done:
            continue
        if not lines[index].strip(" \t\x1a" + records.separator):
            kept[index] = None
            continue
        try:
            record, count = records.settle(lines, index, numbers[index], more)
        except UnfinishedRecordError:
            end = index
            break
        kept[index : (done := index + count)] = [record, *[None] * (count - 1)]
    return block.with_columns(line=pl.Series(kept, dtype=pl.String)).head(end).drop_nulls(), block.slice(end)
