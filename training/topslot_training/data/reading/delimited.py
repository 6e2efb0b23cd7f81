"""CSV and TSV. Every cell is read as text, so nothing is inferred, and every line is accounted for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from topslot.errors import LogError
from topslot_training.data.reading.base import Batch, LogFile, naming
from topslot_training.data.reading.header import Header, read_header
from topslot_training.data.reading.lines import line_blocks
from topslot_training.data.reading.quoting import Records, UnfinishedRecordError

_NUMBER = r"-?[\d.]+,\d+([eE][-+]?\d+)?"
_DECIMAL_COMMA = rf'(^|[;\t|])[" ]*{_NUMBER}[" ]*([;\t|]|$)'


class DelimitedFile(LogFile):
    """A CSV or TSV file, whose cells are all read as text."""

    untyped = numbers_as_text = True

    @cached_property
    def header(self) -> Header:
        return read_header(self.path, self.reading)

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(dict.fromkeys(self.header.names, pl.String()))

    @cached_property
    def decimal_comma(self) -> bool:
        """One number with a decimal comma settles it for the whole file, if that has semicolons or the config says so.

        The config alone does not settle it for other files, since it also reads events, tables and later logs.
        """
        separator, decimal = self.header.separator, self.reading.decimal
        if (decimal is None and separator != ";") or decimal == ".":
            return False
        if decimal == "," and separator == ";":
            return True
        pattern = f'"{_NUMBER}"' if separator == "," else _DECIMAL_COMMA
        return any(block["line"].str.contains(pattern).any() for block in line_blocks(self.path))

    @property
    def lacks_header(self) -> bool:
        return self.header.looks_like_values

    def describe_header(self) -> str:
        if self.lacks_header:
            return (
                f"its header is missing, since its first line holds values: {self.columns[:6]}. Name its "
                f"{len(self.columns)} columns in reading.column_names, or with `topslot inspect --column-names`"
            )
        hint = " (set reading.separator if it has an unusual one)" * (len(self.columns) == 1)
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
        records = Records(self.path, header.separator, len(header.names), self.reading.multiline)
        blocks = line_blocks(self.path)
        block = next(blocks, None)
        while block is not None:
            following = next(blocks, None)
            if block["number"][0] <= header.first_row:
                block = block.filter(pl.col("number") >= header.first_row)
                block = block.with_columns(pl.col("line").str.strip_prefix("\ufeff"))
            settled, unfinished, stray = _settled(block, records, more=following is not None)
            if stray and header.separator == "\t" and '"' not in (header.line or "") and not records.bare:
                records = replace(records, bare=True)  # its writer does not quote, so `"red shoes"` keeps its quotes
                settled, unfinished, _ = _settled(block, records, more=False)
            if len(rows := settled.filter(self._is_row(settled["line"], keep_empty))):
                if following is None:
                    self._refuse_total(*rows.row(-1))
                yield rows
            block = None if following is None else pl.concat([unfinished, following])

    def _refuse_total(self, number: int, line: str) -> None:
        """A spreadsheet's last line of sums leaves the columns of text empty."""
        first, *others = (cell.strip(' "').lower() for cell in line.split(self.header.separator))
        if first in ("total", "totals", "grand total") and "" in others:
            raise LogError(f"{self.place(number)}: this looks like a line of totals, which is no row. Remove it")

    def _is_row(self, lines: pl.Series, keep_empty: bool) -> pl.Series:
        """Blank lines and repeats of the header are not rows; nor, unless kept, is `,,,`."""
        header = self.header
        if len(header.names) == 1:
            return lines.is_not_null()
        filler = " " if keep_empty else ' "' + header.separator
        return (lines.str.strip_chars_start(filler) != "") & lines.ne_missing(header.line)


def _settled(block: pl.DataFrame, records: Records, more: bool) -> tuple[pl.DataFrame, pl.DataFrame, bool]:
    """The block with its odd lines put in order, the last lines if they need the next block, and any stray quote."""
    odd = (~block["line"].str.contains(records.pattern)).arg_true().to_list()
    if not odd:
        return block, block.clear(), False
    lines, numbers = block["line"].to_list(), block["number"]
    kept: list[str | None] = list(lines)
    done, end, stray = 0, len(lines), False
    for index in odd:
        if index < done:
            continue
        if not lines[index].strip(" \t\x1a" + records.separator):
            kept[index] = None
            continue
        try:
            record = records.settle(lines, index, numbers[index], more)
        except UnfinishedRecordError:
            end = index
            break
        kept[index : (done := index + record.lines)] = [record.text, *[None] * (record.lines - 1)]
        stray |= record.stray
    settled = block.with_columns(line=pl.Series(kept, dtype=pl.String)).head(end).drop_nulls()
    return settled, block.slice(end), stray
