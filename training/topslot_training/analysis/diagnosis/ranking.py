"""Ranks the click models by their perplexity on held-out pages."""

import time
from typing import Any

import numpy as np
import torch

from topslot.types import Floats
from topslot_training.analysis.diagnosis.paging import PagedLog
from topslot_training.runtime.progress import say
from topslot_training.runtime.threads import threads_for
from topslot_training.stats.click_models import CLICK_MODELS, ClickModel
from topslot_training.stats.click_models.fitting import RelevanceTable, fit, negative_log_likelihood
from topslot_training.stats.scorecard import GROUPS, finite, group_of, interval, leave_one_out

_SLOTS_A_THREAD = 500_000  # of pages; on a smaller log the steps are so short that threads mostly wait for each other
_NEGLIGIBLE = 2e-4  # of perplexity: a large log proves smaller gaps, which come from fitting and not from users


@torch.no_grad()
def _perplexities(model: ClickModel, table: RelevanceTable, paged: PagedLog) -> Floats:
    """[all groups then each left out, marginal or conditional, slot]; NaN for a slot that was never filled."""
    sums = torch.zeros(GROUPS, 3, paged.slots, dtype=torch.float64)
    for frame, pages in paged.held_out():
        relevance = table(pages)
        terms = [
            negative_log_likelihood(probability, pages)
            for probability in (model.marginal(relevance), model.conditional(relevance, pages.clicks))
        ]
        sums.index_add_(
            0, torch.from_numpy(group_of(frame)), torch.stack([*terms, pages.shown]).permute(2, 0, 1).double()
        )
    totals = leave_one_out(sums.numpy())
    with np.errstate(invalid="ignore", divide="ignore"):
        found: Floats = np.exp(totals[:, :2] / np.where(totals[:, 2:].min(0) > 0, totals[:, 2:], np.nan))
    return found


def rank_models(paged: PagedLog) -> list[dict[str, Any]]:
    """Best first. Each says whether it is clearly worse than the best, by a paired interval."""
    torch.set_num_threads(threads_for(paged.pages * paged.slots, _SLOTS_A_THREAD))
    found: list[dict[str, Any]] = []
    overall = {}
    for name, kind in CLICK_MODELS.items():
        say(f"fitting the {name} model")
        model, started = kind(paged.slots), time.perf_counter()
        table = fit(model, paged.training())
        seconds, by_slot = time.perf_counter() - started, _perplexities(model, table, paged)
        marginal, overall[name] = np.nanmean(by_slot, axis=2).T
        bounds = interval(overall[name])
        found.append(
            {
                "name": name,
                "family": kind.family,
                "perplexity": float(marginal[0]),
                "perplexity_interval": interval(marginal),
                "conditional_perplexity": bounds["value"],
                "low": bounds["low"],
                "high": bounds["high"],
                "by_position": [
                    {
                        "position": slot,
                        "perplexity": finite(values[0, 0]),
                        "conditional_perplexity": interval(values[:, 1]),
                    }
                    for slot, values in enumerate(by_slot.transpose(2, 0, 1), 1)
                ],
                "seconds": seconds,
            }
        )
    found.sort(key=lambda entry: entry["conditional_perplexity"])
    for entry in found:
        entry["behind_best"] = gap = interval(overall[entry["name"]] - overall[found[0]["name"]])
        entry["clearly_worse"] = (gap["low"] or 0) > 0 and (gap["value"] or 0) > _NEGLIGIBLE
    return found
