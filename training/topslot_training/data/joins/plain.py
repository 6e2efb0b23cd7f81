"""A plain log on its way into the join, and out of it with its events' columns beside its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from topslot_training.config import Config
from topslot_training.data.joins.join import Join
from topslot_training.data.joins.keys import key_texts, keys_of
from topslot_training.data.joins.matching import Fate
from topslot_training.data.reading import values
from topslot_training.data.reading.base import Batch, LogFile
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.views import View
from topslot_training.runtime.progress import bar


@dataclass
class RowKeys:
    """The keys of a log's rows, and which of the join's blocks each file fills."""

    files: Sequence[LogFile]
    key: Sequence[str]
    config: Config
    own_clicks: bool
    blocks: list[range] = field(default_factory=list)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        count = 0
        with bar("joining") as progress:
            for file in self.files:
                start = count
                for count, frame in enumerate(self._read(file), start + 1):  # noqa: B007
                    progress.update(len(frame))
                    yield frame
                self.blocks.append(range(start, count))

    def _read(self, file: LogFile) -> Iterator[pl.DataFrame]:
        """A bad time or click is left for whoever reads the joined rows, who stops at it or skips it."""
        columns = self.config.columns
        slot = [name for name in (columns.ad, columns.position) if name in file.columns]
        telling = slot or [f.name for f in self.config.features.declared() if f.name in file.columns] or self.key
        click = columns.click if self.own_clicks else None
        for batch, numbers in numbered_batches(file, [*self.key, *telling, *filter(None, [columns.time, click])]):
            reader, lenient = (BatchReader(file, batch, Findings()) for _ in range(2))
            keys = pl.DataFrame(keys_of(key_texts(reader, self.key)))
            if not self.config.reading.skip_bad_rows:
                reader.settle(keys, numbers, skip=False)
            yield keys.with_columns(
                time=lenient.time(columns.time).fill_null(0) if columns.time else 0.0,
                click=(lenient.label(click) > 0).fill_null(False) if click else False,
                content=values.row_hashes(batch[list(dict.fromkeys(telling))]),
            )


class JoinedFile(View):
    """A file's kept rows. `names` gives each added column the outcome that fills it."""

    def __init__(self, file: LogFile, join: Join, blocks: range, names: dict[str, str]) -> None:
        types = next(join.outcomes(blocks)).schema
        super().__init__(file, {name: types[outcome] for name, outcome in names.items()})
        self._join, self._blocks, self._names = join, blocks, names

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        blocks, waiting = self._join.outcomes(self._blocks), pl.DataFrame()
        for rows, numbers in self.own_batches(names, keep_empty=False):
            while len(waiting) < len(rows):
                waiting = pl.concat([waiting, next(blocks)], how="diagonal")
            outcomes, waiting = waiting.head(len(rows)), waiting.slice(len(rows))
            if len(rows):
                kept = outcomes["fate"] == Fate.KEPT
                if "randomized" in outcomes:
                    outcomes = outcomes.with_columns(pl.col("randomized").fill_null(False))
                columns = {name: outcomes[self._names[name]] if name in self._names else rows[name] for name in names}
                yield pl.DataFrame(columns).filter(kept), numbers.filter(kept)
