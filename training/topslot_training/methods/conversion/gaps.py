"""Days whose orders are missing from a log. The clicks before them would be learned as converting too seldom."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats

_LEAST_GAP_SECONDS = 18 * 3600  # a shorter pause may be a quiet night
_USUAL_PAUSES = 5  # a gap is this many times the usual pause between orders, which is a day where they have only dates
_FEWEST_MISSED = 12  # orders that a gap should have held. None come by chance about once in 100,000 times.


@dataclass(frozen=True)
class OrderGaps:
    """Stretches of time, in Unix seconds, that should have had orders and have none."""

    spans: list[tuple[float, float]]

    def censor(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A click that was waiting during a gap counts as seen only up to the gap's start, now and in later runs."""
        for start, end in self.spans:
            waited = (pl.col("time") < end) & (pl.col("observed_until").fill_null(np.inf) > start)
            unseen = waited & (pl.col("conversion_time") > start).fill_null(False)
            rows = rows.with_columns(
                pl.when(~unseen).then(pl.selectors.by_name("conversion_time", "value", require_all=False)),
                pl.col("outcome") * ~unseen,
                observed_until=pl.when(waited).then(pl.max_horizontal("time", start)).otherwise("observed_until"),
                event_key=pl.when(~waited).then("event_key"),
            )
        return rows


def find_gaps(clicks: pl.DataFrame) -> OrderGaps:
    """Among clicks with their conversions' times. What follows the last order is no gap: it is not yet known.

    An order without a time, as from an earlier run that had none, counts as having come with its click.
    """
    if "conversion_time" not in clicks or clicks["conversion_time"].count() < _FEWEST_MISSED:
        return OrderGaps([])
    orders = clicks.drop_nulls("conversion_time")
    made, known = clicks["time"].to_numpy(), clicks["observed_until"].fill_null(np.inf).to_numpy()
    came = clicks.filter(pl.col("outcome") > 0).select(pl.coalesce("conversion_time", "time")).to_series()
    arrivals = np.unique(np.append(came.to_numpy(), made.min()))
    delays: Floats = np.sort((orders["conversion_time"] - orders["time"]).to_numpy())
    pauses = np.diff(arrivals)

    def missed(start: float, end: float) -> float:
        """At least this many, since the delays that were seen are fewer than those of all these clicks."""
        waited = [delays.searchsorted(np.minimum(known, edge) - made, "right") for edge in (start, end)]
        return float(np.sum(waited[1] - waited[0]) / len(clicks))

    long = np.flatnonzero(pauses > max(_LEAST_GAP_SECONDS, _USUAL_PAUSES * np.median(pauses) if len(pauses) else 0))
    spans = [(float(arrivals[index]), float(arrivals[index + 1])) for index in long]
    return OrderGaps([span for span in spans if missed(*span) >= _FEWEST_MISSED])
