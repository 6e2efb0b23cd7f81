"""Everything that `evaluate` says of a model's clicks, in one pass over its scored rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from topslot_training.analysis.evaluation.baseline import BASELINE, LEVELLED
from topslot_training.analysis.evaluation.pages import PageCard, whole_pages
from topslot_training.analysis.evaluation.rivals import HeadToHead
from topslot_training.analysis.evaluation.slicing import Slicer
from topslot_training.data.other_version import AGAINST, AGAINST_PCTR
from topslot_training.stats.scorecard import Scorecards
from topslot_training.stats.slices import SliceSums, summarise_slices

_RANKED_BY = {BASELINE: BASELINE, AGAINST: AGAINST_PCTR}


def assess(
    batches: Iterable[pl.DataFrame], rows: int, rivals: Sequence[str], slicers: Sequence[Slicer], by_request: bool
) -> dict[str, Any]:
    """`batches` hold about `rows` rows of a log, with `pctr`, `position_pctr`, `examination` and `unseen`.

    `rivals` name more of their columns, among BASELINE, LEVELLED and AGAINST. Ranking is measured only `by_request`.
    """
    cards, duels = Scorecards(), {rival: HeadToHead(rival) for rival in rivals}
    slices = {slicer.name: SliceSums(slicer.labels, rivals) for slicer in slicers}

    def counted() -> Iterator[pl.DataFrame]:
        for batch in batches:
            cards.add(batch, batch["position_pctr"].to_numpy())
            for duel in duels.values():
                duel.add(batch)
            for slicer in slicers:
                terms = batch.select("request", "label", "weight", "position_pctr", *rivals, slicer.column)
                slices[slicer.name].add(*slicer(terms))
            yield batch

    scores = {rival: _RANKED_BY[rival] for rival in rivals if rival in _RANKED_BY}
    ranking = _ranking(whole_pages(counted(), rows, list(scores.values())) if by_request else _none(counted()), scores)
    result = cards.summary() | ranking["pctr"]
    result["slices"] = summarise_slices(slices, result.get("calibration"))
    result |= {rival: duels[rival].summary() | ranking[rival] for rival in scores}
    if LEVELLED in duels:
        levelled = duels[LEVELLED].summary()
        result[BASELINE] |= {
            "with_levels": levelled,
            "verdict": _fair(result[BASELINE]["verdict"], levelled["verdict"]),
        }
    return result


def _none(batches: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
    """No pages, once all the rows have been gone through."""
    for _ in batches:
        pass
    return []


def _ranking(parts: Iterable[pl.DataFrame], scores: dict[str, str]) -> dict[str, dict[str, Any]]:
    """The version's measures under `pctr`, and each rival's on the pages that it scored in full."""
    own = PageCard("pctr")
    pairs = {rival: (PageCard("pctr"), PageCard(score)) for rival, score in scores.items()}
    for pages in parts:
        own.add(pages)
        for rival, score in scores.items():
            gaps = pages[score].is_nan().any()
            scored = pages.filter(pl.col(score).is_not_nan().all().over("request")) if gaps else pages
            for card in pairs[rival]:
                card.add(scored)
    return {"pctr": own.summary()} | {rival: theirs.summary(mine) for rival, (mine, theirs) in pairs.items()}


def _fair(as_it_stands: str, with_levels: str) -> str:
    """A win must survive the position levels, and a loss may not come from them alone."""
    return as_it_stands if as_it_stands == with_levels else "cannot tell"
