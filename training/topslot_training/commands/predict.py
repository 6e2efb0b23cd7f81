"""`topslot predict`: the same rows in the same order, with their scores."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from topslot.errors import ConfigError, LogError
from topslot.scorer import Scorer
from topslot_training.data.reading import values
from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile, Sources, find_files
from topslot_training.data.rows import feature_column
from topslot_training.data.scoring import config_of, score_rows
from topslot_training.runtime.progress import bar
from topslot_training.runtime.threads import in_parallel


def predict(rows: Sources, models: str | Path, out: str | Path, version: str | None = None) -> int:
    """Write `out`, as CSV or Parquet by its ending, and return the number of rows. A failure leaves no file."""
    out, files = Path(out), find_files(rows)
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"{out} should end in .csv or .parquet")
    if any(Path(file.path).resolve() == out.resolve() for file in files):
        raise ConfigError(f"{out} is one of the files to read: choose another name")
    predictor = _Predictor(Scorer.load(models, version), files, as_text=out.suffix.lower() == ".csv")
    pending = out.with_name(f".{os.getpid()}-{out.name}")
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        _write(predictor.frames(), pending)
        pending.replace(out)
    finally:
        pending.unlink(missing_ok=True)
    return predictor.rows


class _Predictor:
    def __init__(self, scorer: Scorer, files: list[LogFile], as_text: bool) -> None:
        self._scorer, self._files, self._as_text, self.rows = scorer, files, as_text, 0
        self._config, self._features = config_of(scorer), scorer.manifest.encoder.features
        position = self._config.columns.position
        self._position = position if any(position in file.columns for file in files) else None
        added = [*scorer.manifest.outputs, *(["position_pctr"] if self._position else [])]
        for file in files:
            file.require([f.name for f in self._features] + ([self._position] if self._position else []))
            if taken := [name for name in added if name in file.columns]:
                raise LogError(f"{file.path} already has a column `{taken[0]}`: rename it, so that it is not lost")
        self._schema = _common_schema(files)
        self._top = self._top_slot()

    def _top_slot(self) -> int:
        """0 if these rows or the training log had a position 0, and else 1."""
        top: int = self._scorer.manifest.training["top_position"]
        if not (self._position and top):
            return top
        batches = (batch for file in self._files for batch, _ in numbered_batches(file, [self._position]))
        return int(not any((values.numbers(batch[self._position]) == 0).any() for batch in batches))

    def frames(self) -> Iterator[pl.DataFrame]:
        batches = (
            (file, *batch)
            for file in self._files
            for batch in numbered_batches(file, None, keep_empty=not self._position)
        )
        with bar("predicting") as progress:
            for frame in in_parallel(lambda work: self._score(*work), batches):
                self.rows += len(frame)
                progress.update(len(frame))
                yield frame

    def _score(self, file: LogFile, batch: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
        reader = BatchReader(file, batch, Findings(), self._scorer.manifest.encoder.respell)
        rows = {feature_column(f.name): reader.feature(f) for f in self._features}
        if self._position:
            rows["position"] = reader.position(self._position, self._config.reading.max_position) + 1 - self._top
        scores = score_rows(self._scorer, reader.settle(pl.DataFrame(rows), numbers, skip=False))
        own = [
            _fitted(batch.get_column(name, default=None), name, dtype, len(batch))
            for name, dtype in self._schema.items()
        ]
        own = [values.as_json(column) if self._as_text else column for column in own]
        return pl.DataFrame([*own, *(pl.Series(name, found, nan_to_null=True) for name, found in scores.items())])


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


def _write(frames: Iterator[pl.DataFrame], path: Path) -> None:
    """Polars writes on its own threads and would wrap an error from `frames`, so that is kept aside."""
    first, failures = next(frames), []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first], frames)
        except Exception as error:
            failures.append(error)

    scan = register_io_source(source, schema=first.schema)
    scan.sink_csv(path) if path.suffix.lower() == ".csv" else scan.sink_parquet(path, compression="lz4")
    if failures:
        raise failures[0]
