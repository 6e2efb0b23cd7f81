"""The ad server's events: `request_id`, the candidate's `id`, `event` (click or conversion) and, if known, `time`."""

import math
from collections import Counter

import polars as pl

from topslot_training.data.reading.cells import BatchReader, Findings, numbered_batches
from topslot_training.data.reading.files import LogFile

_CATCHING_UP_SECONDS = 60


class Events:
    """An event counts once however often it is sent, and however late."""

    def __init__(self, files: list[LogFile]) -> None:
        self.by_kind: dict[str, set[tuple[str, str]]] = {"click": set(), "conversion": set()}
        latest, total = [], 0
        for file in files:
            for batch, numbers in numbered_batches(file, ["request_id", "id", "event", *{"time"} & {*file.columns}]):
                reader = BatchReader(file, batch, Findings())
                rows = pl.DataFrame({name: reader.text(name) for name in ("request_id", "id", "event")})
                reader.demand(rows["event"].is_in(list(self.by_kind)), "event", "`click` or `conversion`")
                times = reader.time("time") if "time" in batch else pl.Series([math.inf])
                for request, candidate, kind in reader.settle(rows, numbers, skip=False).iter_rows():
                    self.by_kind[kind].add((request, candidate))
                latest += times.top_k(1).to_list()
                total += len(rows)
        self.until = max(latest, default=math.inf) + _CATCHING_UP_SECONDS
        """Decisions after this have had no chance to show a click."""
        self.counts = Counter({"repeated events, counted once": total - sum(map(len, self.by_kind.values()))})
