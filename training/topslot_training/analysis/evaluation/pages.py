"""How well a model orders the ads of one request, and what its order would have earned on randomised pages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.analysis.evaluation.slice_columns import holds_numbers
from topslot_training.config import Columns
from topslot_training.data.reading.cells import BatchReader
from topslot_training.data.reading.files import LogFile
from topslot_training.data.rows import Carried
from topslot_training.data.spill import gather_rows, regroup
from topslot_training.stats.estimators import ips
from topslot_training.stats.ranking import Ranking, discounts
from topslot_training.stats.scorecard import GROUPS, Interval, group_of, interval, leave_one_out

BID = "bid"
_LEAST_EXAMINATION = 0.05  # a click counts for at most 20: a higher floor steadies the measures, and favours top slots
_ROWS_A_PART = 250_000  # are in memory at once; with fewer, a long log is cut into pieces too small to write quickly


def bid_column(name: str | None, files: Sequence[LogFile], columns: Columns) -> list[Carried]:
    """The bids that value randomised pages: the column `name`, or else `bid` if it holds numbers."""
    usual = columns.randomized and all(BID in file.columns for file in files) and holds_numbers(files[0], BID)
    return [Carried(name or BID, BID, BatchReader.number)] if name or usual else []


def whole_pages(batches: Iterable[pl.DataFrame], rows: int, scores: Sequence[str]) -> Iterator[pl.DataFrame]:
    """What `PageCard` needs of about this many scored rows, regrouped on disk so that each request lies together."""
    parts = 1 + rows // _ROWS_A_PART
    examination = pl.col("examination").clip(_LEAST_EXAMINATION)
    kept = ["request", "position", "randomized", "label", "weight", "pctr", *scores]
    slim = (batch.select(*kept, *{BID} & {*batch.columns}, examination=examination) for batch in batches)
    gathered = gather_rows(slim, _ROWS_A_PART)
    spill = regroup(
        gathered, lambda some: (some["request"].to_numpy() >> np.uint64(40)).astype(np.int64) % parts, parts
    )
    return (part.sort("request", "position") for part in spill)


class PageCard:
    """One model's measures, from the column `score`, which must not depend on the logged position.

    A click counts in inverse proportion to its slot's examination (Joachims, Swaminathan and Schnabel 2017). Otherwise
    whichever model agrees most with the logged order would win. NDCG and grouped AUC are ratios of sums over requests,
    since normalising each request on its own would cancel those weights.
    """

    def __init__(self, score: str) -> None:
        self._score = score
        self._ranking = np.zeros((GROUPS, 5))  # requests that tell; DCG and its ideal; pairs in order and all pairs
        self._random = np.zeros((GROUPS, 3))  # pages, clicks and value
        self._has_bids = False

    def add(self, pages: pl.DataFrame) -> None:
        """`pages` come from `whole_pages`."""
        self._rank(pages)
        random = pages.filter("randomized")
        if BID in random:
            self._has_bids = True
            random = random.filter(
                (pl.col(BID).is_finite() & (pl.col(BID) >= 0)).fill_null(False).all().over("request")
            )
        self._earn(random)

    def _rank(self, pages: pl.DataFrame) -> None:
        has_both = (pl.col("label").max() > pl.col("label").min()).over("request")
        pages = pages.filter(has_both)
        page, score, label, weight, examination = self._arrays(pages)
        gain, skips = ips(weight, label, examination), weight * (1 - label)
        ranking, places = Ranking(page, score), discounts(page)
        dcg, ideal = gain * ranking.assign(places), gain * Ranking(page, gain).assign(places)
        in_order, pairs = gain * ranking.beaten(skips), gain * np.bincount(page, skips)[page]
        self._ranking += _by_group(pages, 1 / np.bincount(page)[page], dcg, ideal, in_order, pairs)

    def _earn(self, pages: pl.DataFrame) -> None:
        """The ads of a random page are put in the model's order, and each click is moved with its ad.

        An ad was as likely to be in any of the page's slots, so its click reveals its relevance times their mean
        examination.
        """
        page, score, label, weight, examination = self._arrays(pages)
        bid, sizes = pages[BID].to_numpy() if BID in pages else np.ones(len(page)), np.bincount(page)[page]
        relevance = ips(weight, label, np.bincount(page, examination)[page] / sizes)
        clicks = relevance * Ranking(page, bid * score).assign(examination)
        self._random += _by_group(pages, 1 / sizes, clicks, clicks * bid)

    def _arrays(self, pages: pl.DataFrame) -> tuple[Ints, Floats, Floats, Floats, Floats]:
        score, label, weight, examination = (
            pages[name].to_numpy().astype(float) for name in (self._score, "label", "weight", "examination")
        )
        return pages["request"].rle_id().to_numpy().astype(np.int64), score, label, weight, examination

    def estimates(self) -> dict[str, dict[str, Floats]]:
        """Each measure on all pages, then without each group of them."""
        _, dcg, ideal, in_order, pairs = leave_one_out(self._ranking).T
        pages, clicks, value = leave_one_out(self._random).T
        with np.errstate(divide="ignore", invalid="ignore"):
            earned = {"clicks_per_page": clicks / pages} | ({"value_per_page": value / pages} if self._has_bids else {})
            return {"ranking": {"ndcg": dcg / ideal, "grouped_auc": in_order / pairs}, "random_pages": earned}

    def summary(self, version: PageCard | None = None) -> dict[str, Any]:
        """`ranking` and `random_pages`, each None if no page tells. `differences` are the version's less these."""
        counts = {"ranking": self._ranking[:, 0].sum(), "random_pages": self._random[:, 0].sum()}
        found: dict[str, Any] = dict.fromkeys(counts)
        for kind, measures in self.estimates().items():
            if counts[kind]:
                found[kind] = {"pages": round(counts[kind]), **_intervals(measures)}
                if version:
                    gaps = {name: values - measures[name] for name, values in version.estimates()[kind].items()}
                    found[kind]["differences"] = _intervals(gaps)
        return found


def _intervals(measures: Mapping[str, Floats]) -> dict[str, Interval]:
    return {name: interval(values) for name, values in measures.items()}


def _by_group(rows: pl.DataFrame, *terms: Floats) -> Floats:
    group = group_of(rows)
    return np.transpose([np.bincount(group, term, GROUPS) for term in terms])
