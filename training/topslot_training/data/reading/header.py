"""The top of a delimited file: its separator, and its header or the lack of one."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from topslot.errors import LogError
from topslot_training.config import Reading
from topslot_training.data.reading.lines import line_blocks

_SEPARATORS = ",\t;"
_RARE_SEPARATORS = "\x01|"  # tried only on a header that has none of the others, since a bar also separates lists
_TOP_BYTES = 1 << 15
_TOP_LINES = 20
_VALUE = re.compile(r"[-+]?\d[-+\d.,:TZe ]*|(?i:true|false)")


@dataclass(frozen=True)
class Header:
    """A delimited file's separator and column names."""

    separator: str
    names: list[str]
    line: str | None
    """The header as it is written, or None if the config gave the names."""
    first_row: int
    """The number of the line at which rows may start."""

    @property
    def looks_like_values(self) -> bool:
        """Some names are numbers or times, and are not just the 0, 1, 2 that pandas gives."""
        counted = [name for name in self.names if name] == [str(i) for i in range(sum(map(bool, self.names)))]
        return self.line is not None and not counted and any(map(_VALUE.fullmatch, self.names))


def read_header(path: str, reading: Reading) -> Header:
    """`reading.column_names` applies to a file whose first line has as many fields, and holds none of those names."""
    (number, line), *later = _top_lines(path)
    if "\0" in line or "\r" in line:
        raise LogError(f"{path} cannot be read: save it as UTF-8 text with LF or CRLF line endings")
    given, separators = reading.column_names or [], (reading.separator or "") + _SEPARATORS
    for separator in separators + _RARE_SEPARATORS if given else "":
        if len(cells := _cells(line, separator)) == len(given) and set(cells).isdisjoint(given):
            return Header(separator, given, None, number)
    separator = _separator_of(line, separators + _RARE_SEPARATORS * set(separators).isdisjoint(line))
    names = _cells(line, separator)
    if separator in separators:
        _refuse_title(path, number, names, later, separators)
    return Header(separator, _told_apart(names), line, number + 1)


def _top_lines(path: str) -> list[tuple[int, str]]:
    """The first lines that hold more than separators, with their numbers."""
    found: list[tuple[int, str]] = []
    for block in line_blocks(path, _TOP_BYTES):
        for number, line in block.iter_rows():
            if line.strip("\ufeff " + _SEPARATORS):
                found.append((number, line.removeprefix("\ufeff")))
            if len(found) == _TOP_LINES:
                return found
    if not found:
        raise LogError(f"{path} is empty")
    return found


def _separator_of(line: str, separators: str) -> str:
    return max(separators, key=re.sub('"[^"]*"', "", line).count)


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _refuse_title(path: str, number: int, names: list[str], later: list[tuple[int, str]], separators: str) -> None:
    """A title fills few cells. Below it comes a wider line of distinct words, and then rows of that same width."""
    rows = [(at, _cells(line, _separator_of(line, separators))) for at, line in later]
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0
    filled = sum(map(bool, names))
    if len(names) == width and (filled > width / 2 or names[0] == ""):
        return
    for at, cells in rows:
        words = set(filter(None, cells))
        if len(cells) == width > filled and len(words) > max(filled, width / 2):
            if not any(map(_VALUE.fullmatch, words)):
                raise LogError(
                    f"{path}, line {number}: this looks like a title above the header, which is on line {at}. "
                    "Remove what is above the header"
                )
            return


def _told_apart(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(f"{name}_duplicated_{seen[name] - 1}" if seen[name] else name)
        seen[name] += 1
    return distinct
