"""`topslot predict`: the same rows in the same order, with their scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot.scorer import Scorer
from topslot.types import Arrays
from topslot_training.data.features import FeatureReader
from topslot_training.data.outliers import top_position
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile, Sources, find_files
from topslot_training.data.scoring import config_of, score_rows
from topslot_training.data.writing import check_output, write_frames
from topslot_training.runtime.progress import bar
from topslot_training.runtime.threads import in_parallel

_NO_SLOT = np.iinfo(np.int16).max  # below every curve's last slot, so that `position_pctr` is empty

type Extra = Callable[[pl.DataFrame], Arrays]
"""More columns for rows that have been read as a log's are."""

type _Work = tuple[LogFile, pl.DataFrame, pl.Series]
_ROWS_WITH_EXTRA = 1024  # extra columns are slow to make: in small tasks, even a short file keeps every core busy


@overload
def predict(rows: Sources, models: str | Path, out: None = None, version: str | None = None) -> pl.DataFrame: ...
@overload
def predict(rows: Sources, models: str | Path, out: str | Path, version: str | None = None) -> int: ...
def predict(
    rows: Sources, models: str | Path, out: str | Path | None = None, version: str | None = None
) -> pl.DataFrame | int:
    """The rows with their scores, as a polars frame.

    With `out`, write them there instead, as CSV or Parquet by its ending, and return how many there are.
    """
    return annotate(rows, Scorer.load(models, version), out)


def annotate(
    rows: Sources, scorer: Scorer, out: str | Path | None, added: Sequence[str] = (), extra: Extra | None = None
) -> pl.DataFrame | int:
    """As `predict`. `added` names the columns that `extra` makes."""
    files = find_files(rows, config_of(scorer).reading)
    predictor = _Predictor(scorer, files, added, extra)
    if out is None:
        return pl.concat(predictor.frames())
    check_output(Path(out), [path for file in files for path in file.paths])
    write_frames(predictor.frames(), Path(out))
    return predictor.rows


class _Predictor:
    def __init__(self, scorer: Scorer, files: list[LogFile], added: Sequence[str], extra: Extra | None) -> None:
        self._scorer, self._files, self._extra, self.rows = scorer, files, extra, 0
        self._config, self._features = config_of(scorer), scorer.manifest.encoder.features
        position = self._config.columns.position
        self._position = position if any(position in file.columns for file in files) else None
        added = [*scorer.manifest.outputs, *(["position_pctr"] if self._position else []), *added]
        supplied = {name for table in scorer.manifest.encoder.tables for name in table.features}
        for file in files:
            file.require(
                [f.name for f in self._features if f.name not in supplied]
                + ([self._position] if self._position else [])
            )
            if taken := [name for name in added if name in file.columns]:
                raise LogError(f"{file.path} already has a column `{taken[0]}`: rename it, so that it is not lost")
        self._schema = _common_schema(files)
        self._top = self._top_slot()

    def _top_slot(self) -> int:
        """0 if the training log counted from 0, or these rows do. A stray 0 shifts no other row."""
        top: int = self._scorer.manifest.training["top_position"]
        if not (self._position and top) or self._config.reading.top_position is not None:
            return top
        views = np.zeros(2)
        for file in self._files:
            for batch, _ in numbered_batches(file, [self._position]):
                positions = values.numbers(batch[self._position]).to_numpy()
                views += np.sum(positions == 0), np.sum(positions == 1)
        return top_position(views, self._position)

    def frames(self) -> Iterator[pl.DataFrame]:
        batches = (
            (file, *batch)
            for file in self._files
            for batch in numbered_batches(file, None, keep_empty=not self._position)
        )
        with bar("predicting") as progress:
            for frame in in_parallel(lambda work: self._score(*work), _sliced(batches) if self._extra else batches):
                self.rows += len(frame)
                progress.update(len(frame))
                yield frame

    def _score(self, file: LogFile, batch: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
        reader = BatchReader(file, batch, Findings(), [f.name for f in self._features if f.respell])
        rows = FeatureReader().read_all(reader, self._features, batch.columns, len(batch))
        if self._position:
            slots = reader.position(self._position, self._config.reading.max_position) + 1 - self._top
            rows["position"] = slots.set(slots == 0, _NO_SLOT)
        features = reader.settle(pl.DataFrame(rows), numbers, skip=False)
        scores = score_rows(self._scorer, features) | (self._extra(features) if self._extra else {})
        own = {
            name: _fitted(batch.get_column(name, default=None), name, dtype, len(batch))
            for name, dtype in self._schema.items()
        }
        return pl.DataFrame(own | {name: pl.Series(found, nan_to_null=True) for name, found in scores.items()})


def _sliced(batches: Iterable[_Work]) -> Iterator[_Work]:
    for file, batch, numbers in batches:
        for start in range(0, max(len(batch), 1), _ROWS_WITH_EXTRA):
            yield file, batch.slice(start, _ROWS_WITH_EXTRA), numbers.slice(start, _ROWS_WITH_EXTRA)


def _common_schema(files: list[LogFile]) -> dict[str, pl.DataType]:
    """Every file's columns. One whose type differs between files becomes text, which loses nothing."""
    schema: dict[str, pl.DataType] = {}
    for file in files:
        for name, dtype in file.stored_schema.items():
            schema[name] = dtype if schema.get(name, dtype) == dtype else pl.String()
    return schema


def _fitted(column: pl.Series | None, name: str, dtype: pl.DataType, size: int) -> pl.Series:
    if column is None:
        return pl.repeat(None, size, dtype=dtype, eager=True).alias(name)
    return column if column.dtype == dtype else values.as_json(column).cast(dtype)
