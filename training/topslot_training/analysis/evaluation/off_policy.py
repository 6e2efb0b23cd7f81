"""What a version would have earned on the logged requests, had it been ranking them.

Each slot is estimated on its own: a logged click counts where the version would have put the same
candidate in the same slot, divided by the chance that the logging policy did. This assumes that a
click does not depend on the other ads of the page.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from topslot.api.bids import values_per_click
from topslot.api.engine import Engine
from topslot.errors import LogError, RequestError
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.types import Floats
from topslot_training.data.joins.decisions import Decision, Decisions
from topslot_training.stats.scorecard import GROUPS, interval, leave_one_out

_FEWEST_EXPLORED_CLICKS = 10
_FEWEST_EFFECTIVE_SLOTS = 200
_NEGLIGIBLE_SHARE = 0.01
_SLOT_TERMS = ("slots", "weight", "squared_weight", "unsupported", "differing", "explored_clicks")


def evaluate_policy(scorer: Scorer, decisions: Decisions, skip_bad: bool) -> dict[str, Any]:
    engine = Engine(scorer, Settings(models=Path(), max_candidates=1 << 30))
    rewards, slots, pages = np.zeros((GROUPS, 3, 2)), np.zeros((GROUPS, len(_SLOT_TERMS))), np.zeros(GROUPS)
    for index, decision in enumerate(decisions):
        try:
            page_rewards, page_slots = _replay(engine, decision)
        except (RequestError, msgspec.MsgspecError) as error:
            if skip_bad:
                continue
            raise LogError(f"{decision.place}: this version cannot rank the request: {error}") from error
        rewards[index % GROUPS] += page_rewards
        slots[index % GROUPS] += page_slots
        pages[index % GROUPS] += 1
    total = dict(zip(_SLOT_TERMS, leave_one_out(slots).T, strict=True))
    result: dict[str, Any] = {"pages": int(pages.sum())}
    with np.errstate(divide="ignore", invalid="ignore"):
        per_page = leave_one_out(rewards) / leave_one_out(pages)[:, None, None]
        for name, (logged, weighted, robust) in zip(("clicks", "value"), per_page.T, strict=True):
            snips = weighted * total["slots"] / total["weight"]
            estimates = {"logged": logged, "ips": weighted, "snips": snips, "doubly_robust": robust}
            result[f"{name}_per_page"] = {method: interval(values) for method, values in estimates.items()}
    return result | _overlap({name: float(values[0]) for name, values in total.items()})


def _replay(engine: Engine, decision: Decision) -> tuple[Floats, Floats]:
    """One page's clicks and value, as logged, weighted and doubly robust; and its part in the overlap."""
    scored = engine.evaluate("rank", decision.request)
    value_of = dict(zip(scored.request.ids, values_per_click(scored.request, scored.outputs), strict=True))
    explored = decision.response.randomized is not msgspec.UNSET
    rewards, slots = np.zeros((3, 2)), np.zeros(len(_SLOT_TERMS))
    for shown, click, wanted in zip(
        decision.response.ranked, decision.clicked, engine.rank(scored).ranked, strict=False
    ):
        same, chance = shown.id == wanted.id, shown.propensity or 1.0
        weight, expected = same / chance, wanted.position_pctr or 0.0
        rewards[0] += click, click * value_of[shown.id]
        rewards[1:] += np.outer([weight * click, expected + weight * (click - expected)], [1, value_of[wanted.id]])
        differs = not same if not decision.response.randomized else False
        slots += 1, weight, weight**2, differs and not explored, differs, same and click and chance < 0.5
    return rewards, slots


def _overlap(total: dict[str, float]) -> dict[str, Any]:
    effective = total["weight"] ** 2 / (total["squared_weight"] or 1)
    unsupported, differing = (total[name] / (total["slots"] or 1) for name in ("unsupported", "differing"))
    warning = None
    if unsupported > _NEGLIGIBLE_SHARE:
        warning = f"{unsupported:.0%} of the version's choices could never have been logged; serve with --explore"
    elif effective < _FEWEST_EFFECTIVE_SLOTS:
        warning = f"the weights leave an effective sample of only {effective:.0f} slots"
    elif differing > _NEGLIGIBLE_SHARE and total["explored_clicks"] < _FEWEST_EXPLORED_CLICKS:
        warning = (
            f"only {total['explored_clicks']:.0f} clicks show how its choices do where they differ from the logged ones"
        )
    return {
        "effective_sample_size": effective,
        "reliable": warning is None,
        "warning": warning and f"Overlap is too poor to tell: {warning}.",
    }
