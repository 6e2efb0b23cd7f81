"""Slices as tables, and those that are clearly worse in words."""

from topslot_training.report.content import Block, Result, estimate, table
from topslot_training.report.quality import in_words, level
from topslot_training.stats.slices import NEW_ADS

_RIVALS = {
    "baseline": "the baseline",
    "baseline_with_levels": "the baseline with levels",
    "against": "the other version",
}
_MOST_ROWS = 20
_MOST_WARNINGS = 6


def slice_tables(slices: Result) -> list[Block]:
    """Of many slices, the first ones and those that are worse. The JSON has them all."""
    blocks: list[Block] = []
    rivals: list[str] = []
    for column, found in slices.items():
        if column == NEW_ADS and "new" not in found:
            continue
        shown = {label: one for i, (label, one) in enumerate(found.items()) if i < _MOST_ROWS or one["worse"]}
        rivals = list(next(iter(found.values()))["differences"])
        rows = (
            [
                label + " (worse)" * bool(one["worse"]),
                one["rows"],
                *(estimate(one, measure) for measure in ("log_loss", "calibration")),
                *one["differences"].values(),
            ]
            for label, one in shown.items()
        )
        title = "Ads that are new to the model, and the rest" if column == NEW_ADS else f"By `{column}`"
        cut = f" ({len(shown)} of {len(found):,} values)" if len(shown) < len(found) else ""
        header = [
            "",
            "rows",
            "log loss",
            "calibration",
            *(f"against {_RIVALS[r].removeprefix('the ')}" for r in rivals),
        ]
        blocks += table(title + cut, header, rows)
    key = "A figure against another model is this version's log loss minus that model's, so below 0 is a win."
    return [*blocks, key] if rivals else blocks


def slice_warnings(slices: Result) -> list[str]:
    """The largest slices first."""
    divided = {column: found for column, found in slices.items() if len(found) > 1}
    worse = [(column, label, one) for column, found in divided.items() for label, one in found.items() if one["worse"]]
    said = [_warning(*entry) for entry in sorted(worse, key=lambda entry: -entry[2]["rows"])]
    rest = [f"{len(said) - _MOST_WARNINGS} more slices are marked as worse."] if len(said) > _MOST_WARNINGS else []
    return said[:_MOST_WARNINGS] + rest


def _warning(column: str, label: str, found: Result) -> str:
    where = f"On {label} ads" if column == NEW_ADS else f"Where `{column}` is {label}"
    beaten_by = {"one_rate": "that slice's average click rate"} | _RIVALS
    faults = []
    if "baseline" in found["worse"]:
        del beaten_by["baseline_with_levels"]
    if winners := [beaten_by[name] for name in found["worse"] if name in beaten_by]:
        faults.append(f"it is clearly worse than {' and '.join(winners)}")
    if "calibration" in found["worse"]:
        figures = level(found)
        faults.append(
            f"there are {in_words(figures[0])}" if figures else "it predicts many clicks, and hardly any came"
        )
    return f"{where} ({found['rows']:,} rows), {', and '.join(faults)}."
