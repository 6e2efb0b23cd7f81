"""The default. Assumes that a slot multiplies the chance of a click by the measured curve.

Base + Prediction + Bypass, trained against a Bias net (Moore et al. 2018), with three changes: the
Bypass is held to the curve, ids get shrunken effects in time order, and randomised pages calibrate
the result. With `bypass = "free"` it is the method as published.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from topslot_training.job import SEARCH_ROWS, Fit, Job
from topslot_training.methods.click.weight import choose_weight
from topslot_training.methods.click.wide import fit_numbers, with_effects
from topslot_training.model.bypass import FreeBypass, HeldBypass
from topslot_training.trainer.loop import Plan

_RANDOMIZED_ROWS = 100_000


class _Latest:
    """The last frames that were added: as few as hold the wanted number of rows."""

    def __init__(self, rows: int) -> None:
        self._frames: deque[pl.DataFrame] = deque()
        self._room = rows

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._room -= len(frame)
        while len(self._frames) > 1 and self._room + len(self._frames[0]) <= 0:
            self._room += len(self._frames.popleft())

    def frame(self) -> pl.DataFrame:
        return pl.concat(self._frames)


def adversarial(job: Job) -> Plan[Fit]:
    notes: dict[str, Any] = {}
    if job.config.training.bypass == "free":
        network = job.network(FreeBypass(job.observed_ctrs))
        parts = job.parts(network.bypass, held_out=True)
    else:
        network = job.network(HeldBypass(job.observed_ctrs[0] * np.array(job.curve.table())), with_effects=True)
        notes = job.earlier.wide_notes() if job.earlier else (yield from fit_numbers(job, network))
        parts = with_effects(job, network, notes)
    sampled = job.searches and job.log.rows > 1.5 * SEARCH_ROWS
    randomized, recent = _Latest(_RANDOMIZED_ROWS), _Latest(SEARCH_ROWS if sampled else 0)

    def noting() -> Iterator[pl.DataFrame]:
        for part in islice(parts, job.log.part_count):
            randomized.add(part.filter("randomized"))
            recent.add(part)
            yield part

    rows, held_out = job.shuffled(noting()), next(parts)
    start = Fit(network, [], held_out, randomized.frame() if network.bypass.held else None, notes)
    search_rows = job.shuffled(recent.frame()) if sampled else rows
    judged = pl.concat([randomized.frame(), held_out.filter("randomized")])
    return (yield from choose_weight(job, start, rows, search_rows, judged))
