"""Lines of a delimited file that are not one well-formed record each.

Left to a CSV parser, one stray quote joins every line up to the next quote into a single cell, and
those rows vanish. So each line is checked first, and the few odd ones are settled here: as a record
with Spark's backslash-escaped quotes, as a record that spans lines, or as a row whose quotes are text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from topslot.errors import LogError

_LONGEST_RECORD = 2 << 20  # how far to look for a closing quote: a cell may hold 1 MiB
_BACKSLASHED = re.compile(r'\\(["\\])')
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class UnfinishedRecordError(Exception):
    """A quote is still open where the block of lines ends."""


class Record(NamedTuple):
    """One row of a delimited file, which may span several lines."""

    text: str
    """Well-formed, for a CSV parser."""
    lines: int
    stray: bool
    """It had a quote that no writer which quotes would have left there."""


@dataclass(frozen=True)
class Records:
    """The records of one file."""

    path: str
    separator: str
    width: int
    multiline: bool | None
    """Whether a quoted cell may span lines, if the config says."""
    bare: bool = False
    """Every quote is text."""

    @cached_property
    def pattern(self) -> str:
        """A line that any CSV parser reads rightly, as a regular expression for polars."""
        separator = f"\\x{ord(self.separator):02x}"
        plain = f'[^"{separator}]*'
        field = plain if self.bare else f'(?:{plain}|"[^"]*(?:""[^"]*)*")'
        return f"^{field}(?:{separator}{field}){{{self.width - 1}}}$"

    def settle(self, lines: list[str], start: int, number: int, more: bool) -> Record:
        """The record that starts at `lines[start]`, which is line `number`. If `more`, another block follows."""
        line = lines[start]
        for text, count in () if self.bare else self._candidates(lines, start, more):
            cells = self._cells(text)
            if cells is None or len(cells) != self.width:
                continue
            if count == 1 or self.multiline or not self._look_like_rows(lines[start : start + count]):
                return Record(self._written(cells), count, stray=text == line and '"' in self._unquoted(line))
            if self.separator != "\t":  # tab-separated exports seldom quote at all
                raise LogError(
                    f"{self.path}, line {number}: a quote opens here and closes on line {number + count - 1}, but "
                    "each of these lines looks like a row. Set reading.multiline = false if they are rows, "
                    "or true if the quoting is right"
                )
        split, cells = line.split(self.separator), None if self.bare else self._cells(line)
        if len(split) == self.width and (cells is None or self.separator == "\t"):
            return Record(self._written(split if self.bare else list(map(_unwrapped, split))), 1, stray=True)
        hint = ", and its quotes do not pair up" if line.count('"') % 2 else ""
        raise LogError(
            f"{self.path}, line {number}: {len(cells or split)} fields where the header has {self.width}{hint}"
        )

    def _candidates(self, lines: list[str], start: int, more: bool) -> Iterator[tuple[str, int]]:
        """The line alone, then the lines up to where its quotes pair up; each as it is and without backslashes."""
        first = lines[start]
        yield first, 1
        yield _unescaped(first), 1
        for spell in () if self.multiline is False else (str, _unescaped):
            quotes, size, end = spell(first).count('"'), len(first), start + 1
            while quotes % 2 and size < _LONGEST_RECORD and end < len(lines):
                quotes, size, end = quotes + spell(lines[end]).count('"'), size + len(lines[end]) + 1, end + 1
            if quotes % 2 and size < _LONGEST_RECORD and more:
                raise UnfinishedRecordError
            if end > start + 1 and quotes % 2 == 0:
                yield spell("\n".join(lines[start:end])), end - start

    @cached_property
    def _field(self) -> re.Pattern[str]:
        separator = re.escape(self.separator)
        return re.compile(rf'(?: *+"((?:[^"]++|"")*+)" *|(?! *")([^{separator}\n]*+))({separator}|\Z)')

    def _cells(self, text: str) -> list[str] | None:
        """None if the text is not one record. A quote inside a field that does not start with one is text."""
        cells, at = [], 0
        while found := self._field.match(text, at):
            quoted, plain, separator = found.groups()
            cells.append(plain if quoted is None else quoted.replace('""', '"'))
            if not separator:
                return cells
            at = found.end()
        return None

    def _look_like_rows(self, lines: list[str]) -> bool:
        whole = [line.count(self.separator) >= self.width - 1 for line in lines if line.strip()]
        return self.width > 1 and whole[0] and whole[-1] and sum(whole) > 0.9 * len(whole)

    def _unquoted(self, record: str) -> str:
        return "".join(found[2] or "" for found in self._field.finditer(record))

    def _written(self, cells: list[str]) -> str:
        return self.separator.join('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)


def _unescaped(text: str) -> str:
    return _BACKSLASHED.sub(lambda found: '""' if found[1] == '"' else "\\", text) if '\\"' in text else text


def _unwrapped(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
