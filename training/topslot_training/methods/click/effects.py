"""Fits the wide model as the log goes by, and hands each row on with the effects as they stood *before* it.

The network therefore learns how far to trust the effects, and how they combine with running counters, without ever
seeing an effect that holds the row's own click.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
from topslot_training.runtime.threads import ahead
from topslot_training.stats.effects.posterior import Posterior
from topslot_training.stats.effects.window import RowEffects, Window
from topslot_training.trainer.batches import EARLINESS, WIDE_CONTENT, WIDE_EFFECTS

_HORIZON_SECONDS = 4 * 3600  # a version serves after its last row, so its drifts and ages are set for this much later
_NEWTON_ROUNDS = 4
_SETTLED = 1e-3  # in nats a row: once a Newton step gains less, the next would gain next to nothing
_FULLY_SETTLED = 1e-4  # for the fit that is served
_GROWTH = 1.9  # all rows so far are refitted together when they have grown by this factor, and else only the new ones
_ENTRIES_A_ROW = 30  # a window holds fewer rows if they have more ids, tokens and numbers than this


@dataclass(frozen=True)
class WideFit:
    """The wide model's posterior at three points of the log."""

    before_replay: Posterior
    before_held_out: Posterior
    final: Posterior


def serve_wide(data: Prepared, network: ClickNetwork, posterior: Posterior) -> None:
    """Put a posterior into the network."""
    later = posterior.copy()
    later.fade(data.structure, data.encoding.fields, later.span[1] + _HORIZON_SECONDS)
    table, content = later.served(data.structure, data.encoding.fields)
    network.set_wide(table, data.structure.content, content)


def fit_effects(
    data: Prepared, bypass: Bypass, receive: Callable[[pl.DataFrame], None]
) -> tuple[WideFit, pl.DataFrame]:
    """`receive` gets each training part, oldest first, encoded and with wide signals. The held-out one is returned."""
    say("fitting: the effects, in time order")
    log, fields = data.log, data.encoding.fields
    posterior = _starting_posterior(data)
    replay_from, done, index = max(0, log.rows - log.sizes.replay), 0, 0
    with bar("effects", log.rows) as progress:
        for parts in _windows(data, bypass):
            rows, start, exact = pl.concat(parts, rechunk=True), 0, 0
            examination = inputs_of(rows)["position_ctr"] / bypass.table[0, 0]
            window = Window(data.structure, posterior, examples_of(rows, clicks_of(rows, examination)))
            for part in parts:
                stop = start + len(part)
                signalled = _with_signals(data, part, window.effects(start, stop), index)
                if index < log.part_count:
                    receive(signalled)
                else:
                    before_held_out = window.posterior(fields)
                if start <= replay_from - done < stop:
                    if replay_from - done > start:
                        window.fit(exact := replay_from - done, _NEWTON_ROUNDS, _SETTLED * exact)
                    before_replay = window.posterior(fields)
                if len(part) and (stop >= _GROWTH * exact or stop == len(rows)):
                    served = done + stop == log.rows
                    window.fit(exact := stop, _NEWTON_ROUNDS, (_FULLY_SETTLED if served else _SETTLED) * stop)
                elif len(part):
                    window.update(stop, _NEWTON_ROUNDS, _SETTLED * 10 * len(part))
                start, index = stop, index + 1
                progress.update(len(part))
            posterior, done = window.posterior(fields), done + len(rows)
    return WideFit(before_replay, before_held_out, posterior), signalled


def _starting_posterior(data: Prepared) -> Posterior:
    size = len(data.encoding.keys)
    if data.earlier and data.earlier.posterior:
        return data.earlier.posterior.moved(data.encoding.rows_of(data.earlier.encoding), size)
    examined = data.log.views @ data.curve.table()[0][: len(data.log.views)]
    rate = np.clip(data.log.clicks.sum() / examined, 1e-6, 0.99)
    return Posterior.blank(size, data.structure.content, float(np.log(rate / (1 - rate))))


def _windows(data: Prepared, bypass: Bypass) -> Iterator[list[pl.DataFrame]]:
    """All parts at once if they fit, and else one at a time."""
    log = data.log
    parts = (data.encoded(part, bypass) for part in log.parts())
    entries = len(data.schema.fields) + len(data.schema.numbers) / 2
    if log.rows * max(1, entries / _ENTRIES_A_ROW) <= log.sizes.window:
        return iter([list(parts)])
    return ([part] for part in (ahead(parts) if log.group.size == 1 else parts))  # ranks must exchange in one order


def _with_signals(data: Prepared, part: pl.DataFrame, found: RowEffects, index: int) -> pl.DataFrame:
    columns: dict[str, Floats] = {WIDE_CONTENT: found.content[:, None]}
    for side in sides_of(data.schema):
        if side.fields:
            columns[WIDE_EFFECTS + side.name] = found.effects[:, side.fields].reshape(len(part), 2 * len(side.fields))
    if not data.earlier:
        columns[EARLINESS] = np.full((len(part), 1), _earliness(index, data.log.part_count), np.float32)
    return part.with_columns(pl.Series(name, values) for name, values in columns.items())


def _earliness(index: int, last: int) -> float:
    """About how much less the effects know at this part than at the last. Their error falls as 1 / rows."""
    return 8 / (index + 3) - 8 / (last + 3)
