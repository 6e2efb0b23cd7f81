"""Fits the wide model as the log goes by, and hands each row on with the effects as they stood *before* it.

The network therefore learns how far to trust the effects, and how they combine with running counters, without ever
seeing an effect that holds the row's own click.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from topslot.types import Floats
from topslot_training.data.encoded import inputs_of
from topslot_training.methods.examples import clicks_of, examples_of
from topslot_training.methods.prepared import Prepared
from topslot_training.model.bypass import Bypass
from topslot_training.model.click import ClickNetwork
from topslot_training.model.sides import sides_of
from topslot_training.runtime.progress import bar, say
from topslot_training.stats.effects.posterior import Examples, Posterior
from topslot_training.stats.effects.window import STEPS, RowEffects, Window
from topslot_training.trainer.batches import EARLINESS, WIDE_CONTENT, WIDE_EFFECTS

_HORIZON_SECONDS = 4 * 3600  # a version serves after its last row, so its drifts and ages are set for this much later
_NEWTON_ROUNDS = 4
_ROUGHLY_SETTLED, _SETTLED, _FULLY_SETTLED = 1e-2, 1e-3, 1e-4
"""Fitting ends once a Newton step gains fewer nats a row than this: for new rows, for all, and for what is served."""
_GROWTH = 1.9  # of the rows between joint fits. Less gives the network slightly truer signals, and costs time.
_WELL_KNOWN, _FEW_STEPS = 3, 4  # after this many times its rows, a window moves the weights little, and needs few steps
_ENTRIES_A_ROW = 30  # a window holds fewer rows if they have more ids, tokens and numbers than this


@dataclass(frozen=True)
class WideFit:
    """The wide model's posterior at three points of the log."""

    before_replay: Posterior
    before_held_out: Posterior
    final: Posterior


class _Part(NamedTuple):
    """One of the log's parts: its place among all ranks' rows, and this rank's shard of it."""

    number: int
    start: int
    stop: int
    shard: pl.DataFrame
    """Encoded."""


def serve_wide(data: Prepared, network: ClickNetwork, posterior: Posterior) -> None:
    """Put a posterior into the network."""
    later = posterior.copy()
    later.fade(data.structure, data.encoding.fields, later.span[1] + _HORIZON_SECONDS)
    table, content = later.served(data.structure, data.encoding.fields)
    network.set_wide(table, data.structure.content, content)


def fit_effects(
    data: Prepared, bypass: Bypass, receive: Callable[[pl.DataFrame], None]
) -> tuple[WideFit, pl.DataFrame]:
    """`receive` gets this rank's shard of each training part, oldest first, encoded and with wide signals.

    The held-out part is returned in the same form, but whole.
    """
    say("fitting: the effects, in time order")
    log, fields, posterior = data.log, data.encoding.fields, _starting_posterior(data)
    with bar("effects", log.rows) as progress:
        for parts in _windows(data, bypass):
            window = Window(data.structure, posterior, _examples(parts, bypass), log.group)
            fitter, start = _Fitter(window, parts[0].start, parts[-1].stop, log.rows), 0
            for part in parts:
                signalled = _with_signals(data, part, window.effects(start, start + len(part.shard)))
                if part.number < log.part_count:
                    receive(signalled)
                else:
                    before_held_out = window.posterior(fields)
                if part.start <= (replay_from := max(0, log.rows - log.sizes.replay)) < part.stop:
                    fitter.advance(replay_from, start + log.group.share_of(replay_from - part.start), jointly=True)
                    before_replay = window.posterior(fields)
                fitter.advance(part.stop, start := start + len(part.shard))
                progress.update(part.stop - part.start)
            posterior = window.posterior(fields)
    return WideFit(before_replay, before_held_out, posterior), log.group.unshard(signalled)


class _Fitter:
    """Refits all of a window's rows together when they have about doubled, and else fits only the new ones.

    `start`, `stop` and the log's `rows` count the rows of all ranks from the log's beginning.
    """

    def __init__(self, window: Window, start: int, stop: int, rows: int) -> None:
        self._window, self._start, self._stop, self._log_rows = window, start, stop, rows
        self._fitted = self._fitted_jointly = 0

    def advance(self, until: int, own_rows: int, jointly: bool = False) -> None:
        """Up to the log's row `until`, before which this rank has `own_rows` in the window."""
        rows = until - self._start
        if rows > self._fitted_jointly and (jointly or until == self._stop or rows >= _GROWTH * self._fitted_jointly):
            served = until == self._log_rows
            steps = STEPS if served or self._start < _WELL_KNOWN * rows else _FEW_STEPS
            self._window.fit(own_rows, _NEWTON_ROUNDS, rows * (_FULLY_SETTLED if served else _SETTLED), steps)
            self._fitted_jointly = rows
        elif rows > self._fitted:
            self._window.update(own_rows, _NEWTON_ROUNDS, (rows - self._fitted) * _ROUGHLY_SETTLED)
        self._fitted = rows


def _starting_posterior(data: Prepared) -> Posterior:
    size = len(data.encoding.keys)
    if data.earlier and data.earlier.posterior:
        return data.earlier.posterior.moved(data.encoding.rows_of(data.earlier.encoding), size)
    examined = data.log.views @ data.curve.table()[0][: len(data.log.views)]
    rate = np.clip(data.log.clicks.sum() / examined, 1e-6, 0.99)
    return Posterior.blank(size, data.structure.content, float(np.log(rate / (1 - rate))))


def _parts(data: Prepared, bypass: Bypass) -> Iterator[_Part]:
    start = 0
    for number in range(data.log.part_count + 1):
        shard, rows = data.log.shard(number)
        yield _Part(number, start, start := start + rows, data.encoded(shard, bypass))


def _windows(data: Prepared, bypass: Bypass) -> Iterator[list[_Part]]:
    """All parts at once if they fit, and else one at a time."""
    log, parts = data.log, _parts(data, bypass)
    entries = len(data.schema.fields) + len(data.schema.numbers) / 2
    if log.rows * max(1, entries / _ENTRIES_A_ROW) <= log.sizes.window:
        return iter([list(parts)])
    return ([part] for part in log.group.ahead(parts))


def _examples(parts: list[_Part], bypass: Bypass) -> Examples:
    rows = pl.concat([part.shard for part in parts], rechunk=True)
    return examples_of(rows, clicks_of(rows, inputs_of(rows)["position_ctr"] / bypass.table[0, 0]))


def _with_signals(data: Prepared, part: _Part, found: RowEffects) -> pl.DataFrame:
    columns: dict[str, Floats] = {WIDE_CONTENT: found.content[:, None]}
    rows = len(part.shard)
    for side in sides_of(data.schema):
        if side.fields:
            columns[WIDE_EFFECTS + side.name] = found.effects.take(side.fields, 1).reshape(rows, 2 * len(side.fields))
    if not data.earlier:
        columns[EARLINESS] = np.full((rows, 1), _earliness(part.number, data.log.part_count), np.float32)
    return part.shard.with_columns(pl.Series(name, values) for name, values in columns.items())


def _earliness(index: int, last: int) -> float:
    """About how much less the effects know at this part than at the last. Their error falls as 1 / rows."""
    return 8 / (index + 3) - 8 / (last + 3)
