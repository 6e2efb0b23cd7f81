"""Decisions as an ordinary log: a row for each ad that was shown, with its features as the service was given them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
import polars as pl

from topslot.features.text import text_of
from topslot_training.config import Reading
from topslot_training.data.joins.decisions import ShownPage
from topslot_training.data.reading import values
from topslot_training.data.reading.base import Batch, LogFile
from topslot_training.data.spill import SpillFile

PARTS = {part: f"decision:{part}" for part in ("position", "request", "time", "randomized")}
_ROWS_A_FRAME = 1 << 14  # they wait as Python objects, which take far more memory than a frame's columns
_OF_A_WINNER = ("price", "pctr", "position_pctr", "pcvr", "expected_value", "propensity")
_OF_A_SPLIT = {
    "version": pl.String,
    "control": pl.String,
    "share": pl.Float64,
    "by": pl.String,
    "unit": pl.UInt64,
    "treated": pl.Boolean,
}
_OWN = {
    "place": pl.String,
    "request": pl.String,
    "time": pl.Float64,
    "randomized": pl.Boolean,
    "version": pl.String,
    **{f"split_{name}": dtype for name, dtype in _OF_A_SPLIT.items()},
    "id": pl.String,
    "position": pl.Int64,
    "bid": pl.Float64,
    "bid_type": pl.String,
    **dict.fromkeys(_OF_A_WINNER, pl.Float64),
}
_OUTCOMES = {
    "key": pl.UInt64,
    "click": pl.Boolean,
    "conversion": pl.Boolean,
    "conversion_time": pl.Float64,
    "value": pl.Float64,
}


class DecisionRows(LogFile):
    """Parked on disk at first use, so that the requests are decoded once. `names` gives each added column its outcome.

    Each key of `_OWN` is a column with `decision:` before it. Features are text, which reads as the request did.
    """

    numbers_as_text = True

    def __init__(
        self,
        path: str,
        reading: Reading,
        decisions: Iterable[ShownPage],
        features: Sequence[str],
        names: dict[str, str],
    ) -> None:
        super().__init__(path, reading)
        self._frames, self._features = _frames(decisions, names), features

    @cached_property
    def _spill(self) -> SpillFile:
        return SpillFile(self._frames)

    @cached_property
    def schema(self) -> pl.Schema:
        """A feature that no request gave is missing, as the service took it to be."""
        found = {name: dtype for frame in self._spill for name, dtype in frame.schema.items()}
        return pl.Schema(dict.fromkeys(self._features, pl.String()) | found)

    def read(self, names: Sequence[str], keep_empty: bool) -> Iterator[Batch]:
        for index, frame in enumerate(self._spill):
            absent = pl.Series(dtype=pl.String).clear(len(frame))
            rows = pl.DataFrame({name: frame.get_column(name, default=absent) for name in names})
            yield rows, pl.int_range(len(frame), eager=True) + (index << 32)

    def place(self, number: int) -> str:
        return str(self._spill.read(number >> 32, ["decision:place"]).item(number % (1 << 32), 0))


def _frames(decisions: Iterable[ShownPage], names: dict[str, str]) -> Iterator[pl.DataFrame]:
    own: list[tuple[Any, ...]] = []
    features: list[dict[str, Any]] = []
    for decision in decisions:
        for row, given in _rows(decision):
            own.append(row)
            features.append(given)
        if len(own) >= _ROWS_A_FRAME:
            yield _frame(own, features, names)
            own, features = [], []
    yield _frame(own, features, names)


def _frame(own: list[tuple[Any, ...]], features: list[dict[str, Any]], names: dict[str, str]) -> pl.DataFrame:
    frame = pl.DataFrame(list(zip(*own, strict=True)) or None, _OWN | _OUTCOMES, orient="col").fill_nan(None)
    given = dict.fromkeys(name for row in features for name in row)
    columns = {name: values.as_cells([row.get(name) for row in features]) for name in given}
    columns |= {f"decision:{name}": frame[name] for name in _OWN}
    return pl.DataFrame(columns | {name: frame[outcome] for name, outcome in names.items()})


def _rows(decision: ShownPage) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """For each ad that was shown, the values of `_OWN` and `_OUTCOMES`, and its features."""
    record, response = decision.record, decision.response
    if not response.ranked:
        return
    request = msgspec.json.decode(record.request)
    context, candidates = request.get("context") or {}, request["candidates"]
    split = [getattr(record.split, name, None) for name in _OF_A_SPLIT]
    page = record.place, text_of(response.request_id), record.time, response.randomized is True, response.model, *split
    for winner, outcome in zip(response.ranked, decision.outcomes, strict=True):
        index = record.ids.index(winner.id)
        if isinstance(candidates, list):
            given = candidates[index].get("features") or {}
        else:  # the service does not look at a column that is no feature, so it may hold anything
            columns = (candidates.get("features") or {}).items()
            given = {name: cells[index] for name, cells in columns if isinstance(cells, list) and index < len(cells)}
        bid = [None if cells is None else cells[index] for cells in (record.bids, record.bid_types)]
        served = [None if (value := getattr(winner, name, None)) is msgspec.UNSET else value for name in _OF_A_WINNER]
        row = (*page, text_of(winner.id), winner.position, *bid, *served, *map(outcome.get, _OUTCOMES))
        yield row, context | given
