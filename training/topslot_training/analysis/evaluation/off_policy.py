"""What a version would have earned on the logged requests, had it been ranking them.

Each slot is estimated on its own: what a logged ad earned counts where the version would have put the same candidate
in the same slot, divided by the probability that the logging policy did. This assumes that a click does not depend on
the other ads of the page.
"""

from collections.abc import Iterator
from itertools import batched
from typing import Any

import msgspec
import numpy as np
import polars as pl

from topslot.errors import LogError, RequestError
from topslot.scorer import Scorer
from topslot.types import Floats
from topslot_training.analysis.evaluation.replay import Replay, Slot
from topslot_training.data.joins.decisions import Decisions
from topslot_training.stats.estimators import doubly_robust, ips
from topslot_training.stats.scorecard import GROUPS, interval, leave_one_out, sum_by

# Past these bars an estimate is called unreliable. Stricter ones would withhold more sound estimates.
_FEWEST_EXPLORED_CLICKS = 10
_FEWEST_EFFECTIVE_SLOTS = 200
_NEGLIGIBLE_SHARE = 0.01

_PAGES_A_FRAME = 4096  # they wait as Python objects, which take far more memory than a frame's columns


def evaluate_policy(scorer: Scorer, decisions: Decisions, skip_bad: bool) -> dict[str, Any]:
    """Clicks and value for a page, as logged and by three estimators. Value is None if no request had bids.

    An ad server may mark pages as randomised and give no propensities. Only the pages whose propensities are then known
    stand for the version: those were drawn evenly from all candidates, and nothing says how the others were.
    """
    sums: dict[str, Floats] = {}
    pages = enumerate(_pages(Replay(scorer), decisions, skip_bad))
    for some in batched(pages, _PAGES_A_FRAME, strict=False):
        rows = [(index % GROUPS, 1 / len(slots), *slot) for index, slots in some for slot in slots]
        frame = pl.DataFrame(rows, dict.fromkeys(["group", "pages", *Slot._fields], pl.Float64), orient="row")
        terms = frame.select(**_terms())
        group, explored = (column.cast(pl.Int64).to_numpy() for column in (frame["group"], frame["propensity"] < 1))
        by_group = sum_by(group, explored, 2, [term.cast(pl.Float64).to_numpy() for term in terms])
        sums = {name: sums.get(name, 0) + found for name, found in zip(terms.columns, by_group, strict=True)}
    if not sums:
        raise LogError("this version can rank none of the logged requests")
    logged = {name: leave_one_out(found.sum(1)) for name, found in sums.items()}
    total = {name: leave_one_out(found[:, 1]) for name, found in sums.items()} if sums["assumed"].any() else logged
    result: dict[str, Any] = {"pages": round(logged["pages"][0])}
    with np.errstate(divide="ignore", invalid="ignore"):
        for reward, pages_of in (("clicks", "pages"), ("value", "pages_with_bids")):
            weighted = total[f"ips_{reward}"] / total[pages_of]
            estimates = {
                "logged": logged[reward] / logged[pages_of],
                "ips": weighted,
                "snips": weighted * total["slots"] / total["weight"],
                "doubly_robust": total[f"robust_{reward}"] / total[pages_of],
            }
            found = {method: interval(values) for method, values in estimates.items()}
            result[f"{reward}_per_page"] = found if logged[pages_of][0] else None
    return result | _overlap({name: float(values[0]) for name, values in total.items()})


def _pages(replay: Replay, decisions: Decisions, skip_bad: bool) -> Iterator[list[Slot]]:
    for decision in decisions:
        try:
            yield replay(decision)
        except (RequestError, msgspec.MsgspecError) as error:
            if not skip_bad:
                raise LogError(f"{decision.place}: this version cannot rank the request: {error}") from error


def _terms() -> dict[str, pl.Expr]:
    """What each slot adds to each sum."""
    same, propensity, weight = pl.col("same"), pl.col("propensity"), pl.col("same") / pl.col("propensity")
    differs = pl.col("filled") * (1 - same) * (1 - pl.col("randomized"))
    terms = {
        "pages": pl.col("pages"),
        "pages_with_bids": pl.col("pages") * pl.col("has_bids"),
        "assumed": pl.col("assumed"),
        "slots": pl.col("filled"),
        "weight": weight,
        "squared_weight": weight**2,
        "differing": differs,
        "unsupported": differs * (propensity == 1),
        "explored_clicks": same * pl.col("clicks") * (propensity < 0.5),
    }
    for name in ("clicks", "value"):
        earned, expected = pl.col(name), pl.col(f"expected_{name}")
        terms[name] = earned
        terms[f"ips_{name}"] = ips(earned, same, propensity)
        terms[f"robust_{name}"] = doubly_robust(earned, expected, same, propensity)
    return terms


def _overlap(total: dict[str, float]) -> dict[str, Any]:
    """Whether the logged pages hold enough of the version's choices to judge it by."""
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
