"""JSON Lines, parsed a block at a time. polars' own scanner would hold the whole file in memory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate

import msgspec
import polars as pl

from topslot.errors import LogError
from topslot_training.data.reading.base import Batch, LogFile
from topslot_training.data.reading.lines import line_blocks

DEEPEST = 64  # polars' parser recurses, and would crash the process on a line that is thousands deep
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_TYPES = {bool: pl.Boolean(), int: pl.Int128(), float: pl.Float64(), type(None): pl.Null()}

type Schema = dict[str, pl.DataType]


class JsonLinesFile(LogFile):
    """A file with one JSON object on each line."""

    numbers_as_text = True

    @cached_property
    def stored_schema(self) -> pl.Schema:
        """From every line, since a key may first appear in the last. A key of mixed kinds is text."""
        found: Schema = {}
        for lines in self._records():
            self._refuse_deep_nesting(lines)
            for name, dtype in self._infer(lines).items():
                found[name] = _common(found.get(name, dtype), dtype)
        if not found:
            raise LogError(f"{self.path} is empty")
        return pl.Schema(found)

    @cached_property
    def schema(self) -> pl.Schema:
        """Floats are read as text, which keeps every digit of an id in a column that mixes 7 with 7.0."""
        stored = self.stored_schema.items()
        return pl.Schema({name: pl.String() if dtype.is_float() else dtype for name, dtype in stored})

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        schema = {name: self.schema[name] for name in names or self.columns[:1]}
        for lines in self._records():
            try:
                rows = _parse(lines, schema)
            except pl.exceptions.PolarsError as error:
                raise LogError(f"{self.place(lines['number'][0])} or below: {str(error).splitlines()[0]}") from error
            yield rows, lines["number"]

    def _records(self) -> Iterator[pl.DataFrame]:
        for block in line_blocks(self.path):
            lines = block.with_columns(pl.col("line").str.strip_chars("\ufeff \t\r")).filter(pl.col("line") != "")
            if len(lines):
                yield lines

    def _infer(self, lines: pl.DataFrame) -> Schema:
        """Where polars gives up, a slower reading finds the line or the key at fault."""
        with suppress(pl.exceptions.PolarsError):
            if len(rows := _parse(lines)) == len(lines):
                return dict(rows.schema)
        kinds: defaultdict[str, set[type]] = defaultdict(set)
        for number, line in lines.iter_rows():
            try:
                for name, value in msgspec.json.decode(line, type=dict).items():
                    kinds[name].add(type(value))
            except msgspec.DecodeError as error:
                raise LogError(f"{self.place(number)}: each line should be one JSON object, but {error}") from error
        types = {name: [_TYPES.get(kind, pl.String()) for kind in found] for name, found in kinds.items()}
        return {name: [*accumulate(found, _common)][-1] for name, found in types.items()}

    def _refuse_deep_nesting(self, lines: pl.DataFrame) -> None:
        opened = pl.sum_horizontal(pl.col("line").str.count_matches(bracket, literal=True) for bracket in "[{")
        for number, line in lines.filter(opened > DEEPEST).iter_rows():
            brackets = re.findall(r"[][{}]", _STRING.sub("", line))
            if max(accumulate(1 if bracket in "[{" else -1 for bracket in brackets), default=0) > DEEPEST:
                raise LogError(f"{self.place(number)}: its JSON is nested more than {DEEPEST} deep")


def _parse(lines: pl.DataFrame, schema: Schema | None = None) -> pl.DataFrame:
    text = b"\n" + lines["line"].str.join("\n").cast(pl.Binary).item()
    return pl.read_ndjson(text, schema=schema, infer_schema_length=None)


def _common(first: pl.DataType, second: pl.DataType) -> pl.DataType:
    """The type that holds the values of both, and changes none."""
    if first == second or pl.Null in (first, second):
        return second if first == pl.Null else first
    if first.is_numeric() and second.is_numeric():
        return pl.Float64() if first.is_float() or second.is_float() else pl.Int128()
    if isinstance(first, pl.List) and isinstance(second, pl.List):
        return pl.List(_common(first.inner, second.inner))  # type: ignore[arg-type]
    if isinstance(first, pl.Struct) and isinstance(second, pl.Struct):
        ours, theirs = ({field.name: field.dtype for field in side.fields} for side in (first, second))
        both = (ours | theirs).items()
        return pl.Struct({name: _common(ours.get(name, dtype), dtype) for name, dtype in both})  # type: ignore[arg-type]
    return pl.String()
