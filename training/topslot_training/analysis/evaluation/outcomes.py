"""A version's pcvr, expected grade and expected value, judged on a log with the delay that it was trained with."""

from typing import Any

import numpy as np
import polars as pl

from topslot.scorer import Scorer
from topslot_training.data.log import Log
from topslot_training.methods.conversion.clicks import with_ages
from topslot_training.methods.conversion.maturity import delay_of, maturity_of
from topslot_training.methods.conversion.propensity import Propensities
from topslot_training.methods.conversion.scorecard import OutcomeCard
from topslot_training.methods.examples import encoded
from topslot_training.stats.scorecard import GROUPS, group_of, interval, leave_one_out

_LEAST_MATURE_CLICKS = 1.0


class OutcomeEvaluation:
    """Adds up over batches of scored rows. Conversions are known `until` then."""

    def __init__(self, log: Log, scorer: Scorer, until: float | None) -> None:
        self._config, self._scorer, self._until, self._delay = log.config, scorer, until, delay_of(scorer.manifest)
        self._output = "expected_grade" if log.config.columns.grade else "pcvr"
        self._wanted = bool(log.config.outcome) and self._output in scorer.manifest.outputs
        self._card = OutcomeCard(Propensities.of(log.config, max(log.click_rate, 1e-6)), self._output != "pcvr")
        self._clicks = self._mature_clicks = 0.0
        self._values = np.zeros((GROUPS, 2))

    def add(self, rows: pl.DataFrame) -> None:
        if not (self._wanted and len(rows)):
            return
        rows = with_ages(rows, self._until, self._config.conversion.window_hours)
        maturity = maturity_of(self._delay, encoded(self._scorer.encoder, rows) if self._delay else rows)
        window = self._config.conversion.window_hours
        if window and not self._delay:  # nothing says how far young rows count
            rows, maturity = rows.filter(mature := (rows["age"] >= window).to_numpy()), maturity[mature]
            self._clicks += float((~mature).any())
        clicks = (rows["weight"] * rows["label"]).to_numpy()
        self._clicks, self._mature_clicks = self._clicks + clicks.sum(), self._mature_clicks + clicks @ maturity
        self._card.add(
            rows.with_columns(maturity=maturity), rows[self._output].to_numpy(), rows["position_pctr"].to_numpy()
        )
        if "value" in rows and "expected_value" in rows:
            orders = rows.filter(pl.col("value").is_not_null(), pl.col("outcome") > 0)
            expected = orders["expected_value"] * orders["weight"] * orders["label"] * orders["outcome"]
            actual = orders["value"] * orders.get_column("stands_for", default=pl.Series([1.0]))
            self._values += np.transpose([np.bincount(group_of(orders), sums, GROUPS) for sums in (expected, actual)])

    def summary(self) -> dict[str, Any] | None:
        """With a `reason` alone if there is nothing to judge by."""
        if not self._wanted:
            return None
        if not self._clicks:
            return {"reason": "The log has no clicks, so it says nothing about what follows one."}
        if self._mature_clicks < _LEAST_MATURE_CLICKS:
            return {"reason": "The log's clicks are too recent for their conversions to have come: evaluate it later."}
        expected, actual = leave_one_out(self._values).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._card.summary() | ({"value_calibration": interval(expected / actual)} if actual[0] else {})
