"""One pass over raw files: what kind of values each column holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from topslot.types import Keys
from topslot_training.data.reading import times, values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile
from topslot_training.runtime.progress import bar
from topslot_training.runtime.threads import ahead

_SKETCH = 4096  # the smallest hashes kept for counting distinct values: the error is about 1 / its square root
_SAMPLE = 2000
_EXAMPLES = 3


@dataclass
class Profile:
    """A summary of one column's raw values, which grows batch by batch."""

    name: str
    rows: int = 0
    gaps: int = 0
    not_numbers: int = 0
    not_number_examples: list[str] = field(default_factory=list)
    null_words: int = 0
    """Cells that say `NULL`."""
    fractions: bool = False
    padded: bool = False
    """It has whole numbers with leading zeros, so it is an id."""
    is_list: bool = False
    """By its type. Text may hold lists too."""
    nested: bool = False
    low: float = float("inf")
    high: float = float("-inf")
    sample: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    """A few thousand of its cells as text, from all over the log, without the gaps."""
    _every: int = 1
    _hashes: Keys = field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def distinct(self) -> int:
        """Exact up to a few thousand; above that, estimated within about 3% from the smallest hashes."""
        if len(self._hashes) < _SKETCH:
            return len(self._hashes)
        return min(self.rows - self.gaps, int((_SKETCH - 1) * 2**64 / int(self._hashes[-1])))

    @property
    def examples(self) -> list[str]:
        return [value[:24] for value in self.sample.unique().sort().head(_EXAMPLES)]

    @property
    def numeric(self) -> bool:
        return not self.not_numbers and self.low <= self.high

    @property
    def whole(self) -> bool:
        return self.numeric and not self.fractions

    @property
    def binary(self) -> bool:
        """0 and 1, or -1 and 1."""
        return self.whole and self.high <= 1 and (self.low >= 0 or (self.low, self.high, self.distinct) == (-1, 1, 2))

    @cached_property
    def time_format(self) -> str | None:
        """What reading.time_format must be for these cells to be read as times, if anything."""
        return times.unsure_format(self.sample) or times.local_format(self.sample)

    @cached_property
    def seconds(self) -> pl.Series | None:
        """The sample as Unix times, if all of it can be read so. Any number can."""
        found = times.seconds(self.sample, self.time_format, decimal_comma=True)
        return found if len(found) and not found.has_nulls() else None

    @property
    def dated(self) -> bool:
        """It holds times of the calendar, as opposed to durations or counts."""
        return self.seconds is not None and self.seconds.is_between(*times.YEARS).sum() > 0.99 * len(self.seconds)

    def add(self, column: pl.Series, decimal_comma: bool) -> None:
        column = values.unnamed(column)
        if column.dtype.is_nested():
            present = self._add_lists(column)
        elif column.dtype.is_numeric():
            present = self._add_numbers(column)
        elif column.dtype.is_temporal():
            present = column.drop_nulls()
            self.not_numbers += len(present)
            self._sketch(present.to_physical().cast(pl.Int64))
        else:
            present = self._add_text(values.texts(column), decimal_comma)
        self._draw(present)
        self.rows += len(column)
        self.gaps += len(column) - len(present)

    def _add_lists(self, column: pl.Series) -> pl.Series:
        self.is_list = column.dtype in (pl.List, pl.Array)
        self.nested |= not self.is_list or column.head(0).explode().dtype.is_nested()
        self.not_numbers += len(present := column.drop_nulls())
        self._sketch(present.rechunk())
        return present

    def _add_numbers(self, column: pl.Series) -> pl.Series:
        present = column.filter(~values.is_blank(column))
        self._extend_range(present.cast(pl.Float64))
        self._sketch(present.cast(pl.String) if present.dtype.is_integer() else present.cast(pl.Float64))
        return present

    def _add_text(self, text: pl.Series, decimal_comma: bool) -> pl.Series:
        text = values.without_null_words(text.set(text == "\\N", ""))
        present = text.filter(text != "")
        distinct = present.unique()
        self._sketch(distinct)
        self.null_words += int((present == "NULL").sum())
        if self.not_numbers > max(_SAMPLE, 0.9 * (self.rows - self.gaps)):  # plainly words: no need to look again
            self.not_numbers += len(present)
            return present
        numbers = values.numbers(distinct, decimal_comma)
        if numbers.has_nulls():
            wrong = distinct.filter(numbers.is_null() & ~values.is_blank(distinct))
            self.not_numbers += int(present.is_in(wrong.implode()).sum())
            self.not_number_examples = self.not_number_examples or wrong.bottom_k(_EXAMPLES).to_list()
        self.padded |= bool(distinct.str.contains(r"^0\d+$").any())
        self._extend_range(numbers.drop_nulls())
        return present

    def _extend_range(self, numbers: pl.Series) -> None:
        if len(known := numbers.to_numpy()):
            self.fractions |= bool((known != known.round()).any())
            self.low, self.high = min(self.low, known.min()), max(self.high, known.max())

    def _sketch(self, cells: pl.Series) -> None:
        hashes = cells.hash().to_numpy()
        if len(self._hashes) == _SKETCH:
            hashes = hashes[hashes < self._hashes[-1]]
        self._hashes = np.union1d(self._hashes, pl.Series(hashes).unique().bottom_k(_SKETCH))[:_SKETCH]

    def _draw(self, present: pl.Series) -> None:
        """About one cell in `_every`, at random, so that no pattern among a page's rows shows through."""
        while len(self.sample) + len(present) / self._every > 2 * _SAMPLE:
            self.sample, self._every = self.sample.sample(fraction=0.5, seed=0), 2 * self._every
        drawn = present.sample(-(-len(present) // self._every), seed=self.rows)
        self.sample = pl.concat([self.sample, values.texts(values.as_json(drawn))])


def profile_columns(files: Iterable[LogFile]) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    batches = ((file, batch) for file in files for batch, _ in numbered_batches(file, None))
    with bar("profiling") as progress:
        for file, batch in ahead(batches):
            progress.update(len(batch))
            for column in batch.iter_columns():
                profiles.setdefault(column.name, Profile(column.name)).add(column, file.decimal_comma)
    return profiles
