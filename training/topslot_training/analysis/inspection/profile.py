"""One pass over raw files: what kind of values each column holds."""

from dataclasses import dataclass, field

import polars as pl

from topslot_training.data.reading import times, values
from topslot_training.data.reading.cells import numbered_batches
from topslot_training.data.reading.files import LogFile

_SKETCH = 4096
_EXAMPLES = 3


@dataclass
class Profile:
    name: str
    rows: int = 0
    gaps: int = 0
    not_numbers: int = 0
    not_number_examples: list[str] = field(default_factory=list)
    lists: int = 0
    fractions: bool = False
    padded: bool = False
    """It has whole numbers with leading zeros, so it is an id."""
    nested: bool = False
    times: bool = True
    low: float = float("inf")
    high: float = float("-inf")
    examples: list[str] = field(default_factory=list)
    _hashes: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.UInt64))

    @property
    def distinct(self) -> int:
        """Exact up to a few thousand; above that, estimated within about 3% from the smallest hashes."""
        if len(self._hashes) < _SKETCH:
            return len(self._hashes)
        return min(self.rows - self.gaps, int((_SKETCH - 1) * 2**64 / self._hashes[-1]))

    @property
    def numeric(self) -> bool:
        return not self.not_numbers and self.low <= self.high

    @property
    def whole(self) -> bool:
        return self.numeric and not self.fractions

    @property
    def binary(self) -> bool:
        return self.whole and self.low >= 0 and self.high <= 1

    def add(self, column: pl.Series, decimal_comma: bool) -> None:
        counts = values.as_json(column).rename("value").value_counts(name="count")
        text = values.texts(counts["value"])
        text, repeats = text.filter(text != ""), counts["count"].filter(text != "")
        self.rows += len(column)
        self.gaps += len(column) - int(repeats.sum())
        self.nested |= (column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype).is_nested()
        self._hashes = pl.concat([self._hashes, text.hash()]).unique().bottom_k(_SKETCH).sort()
        self.examples = self.examples or [value[:24] for value in text.bottom_k(_EXAMPLES)]
        numbers = values.numbers(text, decimal_comma)
        wrong = numbers.is_null() & ~values.is_blank(text)
        self.not_numbers += int(repeats.filter(wrong).sum())
        self.not_number_examples = self.not_number_examples or text.filter(wrong).head(_EXAMPLES).to_list()
        self.lists += int(repeats.filter(text.str.contains(r"^\[.*\]$|\|")).sum())
        self.padded |= bool(text.str.contains(r"^0\d+$").any())
        self.times = self.times and not times.seconds(text.head(1000), None, decimal_comma).has_nulls()
        if len(known := numbers.drop_nulls().to_numpy()):
            self.fractions |= bool((known != known.round()).any())
            self.low, self.high = min(self.low, known.min()), max(self.high, known.max())


def profile_columns(files: list[LogFile]) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    for file in files:
        for batch, _ in numbered_batches(file, None):
            for column in batch.iter_columns():
                profiles.setdefault(column.name, Profile(column.name)).add(column, file.decimal_comma)
    return profiles
