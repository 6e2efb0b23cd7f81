"""What a diagnosis means, in plain words."""

from typing import Any

import numpy as np

from topslot.curve import Curve
from topslot_training.data.log import Log
from topslot_training.stats.click_models import CLICK_MODELS
from topslot_training.stats.curve.posterior import Z_95

_PRECISION = 0.05  # how well the curve should be known; half of this would take four times the pages
_SLOTS_THAT_MATTER = 10  # lower slots have so few clicks that they would set the advice, and earn almost nothing
_FAMILIES = {
    "none": "Position hardly matters to these users, so there is little bias to remove.",
    "position": "Examination belongs to the slot, which is what training assumes.",
    "cascade": "Users read downwards and stop, so a slot's examination depends on the ads above it. pctr is for "
    "the top slot and is unaffected; position_pctr and VCG prices use the average curve.",
}


def randomized_pages_needed(log: Log, curve: Curve) -> int:
    """For a 95% interval within 5% on the weakest of the top slots. The log of a/b has variance 1/a + 1/b."""
    examination = np.array(curve.table()[0][:_SLOTS_THAT_MATTER])
    top_ctr = log.clicks.sum() / (log.views @ curve.table()[0][: len(log.views)])
    return int((Z_95 / _PRECISION) ** 2 * (1 + 1 / examination.min()) / top_ctr)


def advise(log: Log, curve: Curve, models: list[dict[str, Any]], several_clicks: float) -> list[str]:
    """`models` come from `rank_models`, and `several_clicks` is the share of pages with more than one click."""
    advice = [curve.note]
    if curve.source != "none":
        widest = max(point.high / point.examination - 1 for point in curve.positions[:_SLOTS_THAT_MATTER])
        pages = float(f"{randomized_pages_needed(log, curve):.2g}")
        known = f"The curve is known to within {widest:.0%}. " if curve.identifiable else ""
        advice.append(
            f"{known}Randomised pages alone would pin it to {_PRECISION:.0%} with about {pages:,.0f} of them, which is "
            f"{pages / log.views.max():.0%} of this log's traffic, or more if random ads are clicked less. "
            "`topslot serve --explore` collects them."
        )
    if segment := log.config.columns.segment:
        advice.append(
            f"Examination really differs by `{segment}`. "
            "With columns.segment in the config, training and /rank use a curve for each."
            if curve.segment
            else f"No difference in examination by `{segment}` stands out from chance, so one curve serves all."
        )
    if models:
        adequate = {entry["name"] for entry in models if not entry["clearly_worse"]}
        simplest = next(name for name in CLICK_MODELS if name in adequate)
        advice.append(
            f"The simplest model that is not clearly worse than the best is `{simplest}`. "
            f"{_FAMILIES[CLICK_MODELS[simplest].family]}"
        )
        if several_clicks:
            advice.append(
                f"{several_clicks:.1%} of pages have several clicks. The plain cascade calls that impossible, and is "
                "charged a probability of 1 in 10,000 for each later click."
            )
    return advice
