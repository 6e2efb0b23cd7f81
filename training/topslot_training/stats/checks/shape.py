"""What the rows look like, whatever their clicks: gaps, units, stuck or misplaced values, copies and positions.

Each measure is a share of rows that are odd in one way, given the rows before them. It is taken for each quarter of the
new rows, and for blocks of the reference itself. Only a jump beyond all of those blocks counts, so that an hour of the
day, a growing counter or a steady stream of new ads raises no alarm.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot_training.data.parsed import feature_column, is_missing
from topslot_training.stats.checks import MOST_EXAMPLES, Finding
from topslot_training.stats.curve.evidence import unit_of

_FEWEST_ROWS = 200
_MOST_ROWS = 20_000  # of each side. A share needs no more.
_PIECES, _BLOCKS = 4, 4
_JUMP = 0.35  # in a share of the rows. It is far beyond what a day of the week or a new campaign does.
_COPIES_JUMP = 0.15
_STEADY = 0.3  # a number whose distribution has moved more than this within the reference may move anywhere
_MANY_VALUES = 60  # a number with fewer may be a part of the date, which stands still for long and then jumps
_UNIT_FACTOR = 5.0
_SECONDS_TO_KNOW = 36 * 3600  # that a feature is not one of those that are computed anew each night

type Share = Callable[[pl.DataFrame, pl.DataFrame], float]
"""Of some rows, given the rows that came before them."""


@dataclass(frozen=True)
class _Comparison:
    """Pieces of the new rows and blocks of the reference, each with the rows that came before it."""

    rows: int
    pieces: list[tuple[pl.DataFrame, pl.DataFrame]]
    blocks: list[tuple[pl.DataFrame, pl.DataFrame]]

    @classmethod
    def of(cls, new: pl.DataFrame, reference: pl.DataFrame) -> _Comparison:
        count = int(np.clip(len(new) // (2 * _FEWEST_ROWS), 1, _PIECES))
        pieces = list(new.iter_slices(-(-len(new) // count)))
        size = min(len(pieces[0]), len(reference) // (2 * _BLOCKS))
        starts = np.linspace(len(reference) // 2, len(reference) - size, _BLOCKS).astype(int).tolist()
        blocks = [(_some(reference.slice(start, size)), _some(reference.head(start))) for start in starts]
        before = _some(reference)
        return cls(len(new), [(_some(piece), before) for piece in pieces], blocks)

    def jumps(
        self, what: str, shares: Mapping[str, Share], blocking: bool = True, steady: float = 1.0
    ) -> list[Finding]:
        """Where a share jumps from a usual value of no more than `steady`."""
        examples, odd = [], 0.0
        for name, share in shares.items():
            now = np.array([share(*piece) for piece in self.pieces])
            if now.max() <= _JUMP:
                continue
            usual = max(share(*block) for block in self.blocks)
            if usual <= steady and (jumped := now > usual + _JUMP).any():
                examples.append(f"{name}{now.max():.0%} of rows, against {usual:.0%} before")
                odd = max(odd, float(np.mean(now * jumped)))
        found = Finding(what=what, count=round(odd * self.rows), examples=examples[:MOST_EXAMPLES], blocking=blocking)
        return [found] if examples else []


def check_shape(new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature]) -> list[Finding]:
    """Both are oldest first. A number's `scaling`, if it has one, gives the range that the current version has seen."""
    if len(new) < _FEWEST_ROWS or len(reference) < 2 * _FEWEST_ROWS:
        return []

    def each(share: Callable[..., float], chosen: Sequence[Feature]) -> dict[str, Share]:
        return {f"`{f.name}` in ": partial(share, f) for f in chosen}

    numbers, ids = ([f for f in features if f.form == form] for form in ("number", "id"))
    amounts = [f for f in numbers if reference[feature_column(f.name)].n_unique() > _MANY_VALUES]
    of_ads = _fixed_by_the_ad([*numbers, *ids], reference) if "ad" in new else []
    compare = _Comparison.of(new, reference)
    units = compare.jumps("rows have a number far beyond its range, as after a change of unit", each(_beyond, numbers))
    return [
        *compare.jumps("rows lack a feature that used to be there", each(_missing, features)),
        *(units or compare.jumps("rows have a number that has shifted", each(_shifted, amounts), steady=_STEADY)),
        *compare.jumps("rows have one and the same value of a number", each(_stuck, amounts)),
        *compare.jumps("rows have a feature that does not go with their ad", each(_misplaced, of_ads), steady=_STEADY),
        *compare.jumps("rows have an id that was not seen of late", each(_unseen, ids), blocking=False),
        *compare.jumps("rows are marked as randomised", {"": lambda rows, _: _share(rows["randomized"])}),
        *_repeats(new, reference),
        *_top_slot(new, reference),
    ]


def _some(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("draw") % -(-len(rows) // _MOST_ROWS) == 0) if len(rows) > _MOST_ROWS else rows


def _share(marks: pl.Series) -> float:
    return float(marks.sum()) / max(len(marks), 1)


def _missing(feature: Feature, rows: pl.DataFrame, _: pl.DataFrame) -> float:
    return _share(is_missing(rows[feature_column(feature.name)]))


def _beyond(feature: Feature, rows: pl.DataFrame, before: pl.DataFrame) -> float:
    column, seen = feature_column(feature.name), feature.scaling
    known = [*before[column].drop_nulls().abs().top_k(1), *((abs(seen.low), abs(seen.high)) if seen else ())]
    return _share(rows[column].abs() > _UNIT_FACTOR * max(known)) if any(known) else 0.0


def _shifted(feature: Feature, rows: pl.DataFrame, before: pl.DataFrame) -> float:
    """The Kolmogorov-Smirnov distance: the share of rows that have crossed some value."""
    now, then = (np.sort(some[feature_column(feature.name)].drop_nulls().to_numpy()) for some in (rows, before))
    if min(len(now), len(then)) < _FEWEST_ROWS / 4:
        return 0.0
    marks = np.concatenate([values[:: len(values) // 50] for values in (now, then)])
    below = [values.searchsorted(marks, "right") / len(values) for values in (now, then)]
    return float(np.abs(below[0] - below[1]).max())


def _stuck(feature: Feature, rows: pl.DataFrame, _: pl.DataFrame) -> float:
    return float(rows[feature_column(feature.name)].drop_nulls().unique_counts().to_numpy().max(initial=0) / len(rows))


def _unseen(feature: Feature, rows: pl.DataFrame, before: pl.DataFrame) -> float:
    column = feature_column(feature.name)
    return _share(~rows[column].is_in(before[column].unique().implode()))


def _fixed_by_the_ad(features: Sequence[Feature], reference: pl.DataFrame) -> list[Feature]:
    """The candidate's features that seldom change for one ad. It takes more than a day of rows to know."""
    if "ad" not in reference or ("time" in reference and np.ptp(reference["time"].to_numpy()) < _SECONDS_TO_KNOW):
        return []
    rows = _some(reference).with_columns(unit_of(_some(reference)))
    columns = {f.name: pl.col(feature_column(f.name)) for f in features if not f.context}
    changed = rows.select(**{name: c.ne_missing(c.first().over("unit")).mean() for name, c in columns.items()})
    return [f for f in features if f.name in columns and changed[f.name].item() < _STEADY]


def _misplaced(feature: Feature, rows: pl.DataFrame, before: pl.DataFrame) -> float:
    """How little a feature agrees with what the same ad first had: 0 if fully, and 1 if no more than by chance.

    Numbers need only keep their order, so all prices may fall.
    """
    column = feature_column(feature.name)
    first = before.select(unit_of(before), then=column).unique("unit", keep="first")
    pairs = rows.select(unit_of(rows), now=column).join(first, "unit").drop_nulls()
    if len(pairs) < _FEWEST_ROWS / 4 or pairs["then"].n_unique() < 2:
        return 0.0
    if feature.form == "number":
        return 1 - float(np.nan_to_num(pairs.select(pl.corr("now", "then", method="spearman")).item()).clip(0))
    by_chance = float(np.sum((pairs["then"].unique_counts().to_numpy() / len(pairs)) ** 2))
    return min(1.0, _share(pairs["now"] != pairs["then"]) / (1 - by_chance))


def _repeats(new: pl.DataFrame, reference: pl.DataFrame) -> list[Finding]:
    """Rows alike in time, position and features. Where times are coarse, many are, and always have been."""
    if "time" not in new or "time" not in reference:
        return []
    alike = pl.selectors.by_name("time", "position") | pl.selectors.starts_with("feature:")
    now, before = (1 - rows.select(alike).hash_rows().n_unique() / len(rows) for rows in (new, reference))
    example, what = f"{now:.0%} of rows, against {before:.0%} before", "rows are copies of others but for their request"
    found = Finding(what=what, count=round(now * len(new)), examples=[example], blocking=True)
    return [found] if now > before + _COPIES_JUMP and before < _STEADY else []


def _top_slot(new: pl.DataFrame, reference: pl.DataFrame) -> list[Finding]:
    """If slots are numbered anew, the top one all but empties, since no page is without it."""
    now, before = (float(np.average(rows["position"] == 1, weights=rows["weight"])) for rows in (new, reference))
    example = f"{now:.0%} of impressions are in the top slot, against {before:.0%} before"
    found = Finding(what="rows seem to number their positions anew", count=len(new), examples=[example], blocking=True)
    return [found] if now < before / 4 else []
