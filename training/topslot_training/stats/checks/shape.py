"""What the rows look like, whatever their clicks: gaps, units, stuck values, copies and the mix of positions."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from topslot.features.schema import Feature
from topslot_training.data.parsed import feature_column, is_missing
from topslot_training.stats.checks import MOST_EXAMPLES, Finding

_FEWEST_ROWS = 200
_JUMP = 0.35  # in a share of the rows. It is far beyond what a day of the week or a new campaign does.
_COPIES_JUMP = 0.15

Share = Callable[[pl.DataFrame, pl.DataFrame], float]
"""The share of some rows that are odd in one way, given the rows that came before them."""


def check_shape(new: pl.DataFrame, reference: pl.DataFrame, features: Sequence[Feature]) -> list[Finding]:
    """Each share is compared with that among the reference's own latest rows, so a steady trend is no jump."""
    if min(len(new), len(reference)) < _FEWEST_ROWS:
        return []
    older, latest = reference.head(len(reference) * 3 // 4), reference.tail(len(reference) // 4)

    def jumped(what: str, shares: dict[str, Share], blocking: bool, least: float = _JUMP) -> list[Finding]:
        found = {name: (share(new, reference), share(latest, older)) for name, share in shares.items()}
        jumps = {name: (now, before) for name, (now, before) in found.items() if now - before > least}
        examples = [f"{name}{now:.0%} of rows, against {before:.0%} before" for name, (now, before) in jumps.items()]
        count = round(len(new) * max((now for now, _ in jumps.values()), default=0))
        return [Finding(what=what, count=count, examples=examples[:MOST_EXAMPLES], blocking=blocking)] if jumps else []

    def each(share: Callable[[pl.Series, pl.Series], float], *forms: str) -> dict[str, Share]:
        def on(column: str) -> Share:
            return lambda rows, before: share(rows[column], before[column])

        return {f"`{f.name}` in ": on(feature_column(f.name)) for f in features if f.form in forms}

    return [
        *jumped("rows lack a feature that used to be there", each(_missing, "id", "bag", "number", "vector"), True),
        *jumped(
            "rows have a number outside its usual range, as after a change of unit", each(_out_of_range, "number"), True
        ),
        *jumped("rows have one and the same value of a number", each(_stuck, "number"), False),
        *jumped("rows have an id that was never seen before", each(_unseen, "id"), False),
        *jumped(
            "rows are marked as randomised", {"": lambda rows, _: float(rows["randomized"].to_numpy().mean())}, True
        ),
        *jumped("rows are copies of one another but for their request", {"": _copies}, True, _COPIES_JUMP),
        *_top_slot(new, reference),
    ]


def _missing(values: pl.Series, _: pl.Series) -> float:
    return float(is_missing(values).to_numpy().mean())


def _out_of_range(values: pl.Series, before: pl.Series) -> float:
    """Outside the earlier range by more than a tenth of its width, so that a clock or a counter may creep on."""
    if not before.count():
        return 0.0
    low, high = np.quantile(before.drop_nulls().to_numpy().clip(-1e150, 1e150), [0.001, 0.999])
    return float((~values.is_between(low - (high - low) / 10, high + (high - low) / 10)).sum() / len(values))


def _stuck(values: pl.Series, _: pl.Series) -> float:
    return float(values.drop_nulls().unique_counts().to_numpy().max(initial=0) / len(values))


def _unseen(values: pl.Series, before: pl.Series) -> float:
    return float((~values.is_in(before.unique().implode())).to_numpy().mean())


def _copies(rows: pl.DataFrame, _: pl.DataFrame) -> float:
    """Rows alike in time, position and features. Where times are coarse, many are, and always have been."""
    if "time" not in rows:
        return 0.0
    return 1 - rows.select("time", "position", pl.selectors.starts_with("feature:")).hash_rows().n_unique() / len(rows)


def _top_slot(new: pl.DataFrame, reference: pl.DataFrame) -> list[Finding]:
    """If slots are numbered anew, the top one all but empties, since no page is without it."""
    now, before = (float(np.average(rows["position"] == 1, weights=rows["weight"])) for rows in (new, reference))
    example = f"{now:.0%} of impressions are in the top slot, against {before:.0%} before"
    odd = now < before / 4
    return [
        Finding(
            what="rows seem to number their positions differently", count=len(new), examples=[example], blocking=True
        )
    ] * odd
