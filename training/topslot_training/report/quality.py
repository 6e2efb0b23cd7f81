"""The parts that several reports share: a scorecard, calibration, conversions, and a difference in words."""

from topslot_training.report.charts import Chart, Line, chart
from topslot_training.report.content import Block, Figure, Result, estimate, table

MEASURES = {
    "log_loss": "log loss",
    "auc": "AUC",
    "normalized_entropy": "normalised entropy",
    "calibration": "calibration",
}
ESTIMATORS = {"naive": "naive", "ips": "IPS", "snips": "SNIPS", "doubly_robust": "doubly robust"}
_OF_OUTCOMES = {"calibration": "calibration", "value_calibration": "calibration of order values"}
_CLICKS_FOR_DECILES = 100  # with fewer, calibration by decile is all noise
_OFF_LEVEL = 0.05  # a smaller error in the level is not worth a warning, however certain


def percent(share: float) -> str:
    """With two significant digits, or more for shares over 100%."""
    return f"{share:z.{0 if abs(share) >= 0.0995 or not share else 1 if abs(share) >= 0.00995 else 2}%}"


def change(difference: Result, base: float, meaning: str) -> list[Figure]:
    """A difference as a share of `base`, such as "2.1% less (1.5% to 2.7%)". Nothing, if it has no interval."""
    if difference["high"] is None or not base:
        return []
    sign = 1 if difference["value"] > 0 else -1
    value, *ends = (sign * difference[key] / base for key in ("value", "low", "high"))
    if value > 9:
        return [Figure("far more", meaning, "(over ten times as much)")]
    word = "more" if sign > 0 else "less"
    return [Figure(f"{percent(value)} {word}", meaning, f"({percent(min(ends))} to {percent(max(ends))})")]


def in_words(figure: Figure) -> str:
    return f"{figure.value} {figure.meaning} {figure.interval}"


def against_one_rate(card: Result) -> list[Figure]:
    if card.get("normalized_entropy") is None:
        return []
    gap = {key: value and value - 1 for key, value in estimate(card, "normalized_entropy").items()}
    return change(gap, 1, "prediction error than giving every ad the average click rate")


def level(card: Result) -> list[Figure]:
    if card.get("calibration") is None or (found := estimate(card, "calibration"))["high"] is None:
        return []
    value, low, high = (f"{100 * max(found[key], 0):.0f}" for key in ("value", "low", "high"))
    return [Figure(value, "clicks predicted for every 100 that happened", f"({low} to {high})")]


def level_warnings(card: Result, whose: str = "Its") -> list[str]:
    """A sentence for all rows, and for the randomised ones, if the level is clearly off there."""
    said = []
    for where, some in (("", card), (" on randomised pages", card.get("randomized") or {})):
        for figure in level(some):
            found = estimate(some, "calibration")
            if _is_off(found):
                said.append(f"{whose} scores run {'high' if found['value'] > 1 else 'low'}{where}: {in_words(figure)}.")
    return said


def outcome_warnings(entry: Result | None) -> list[str]:
    """The same for the conversions and the order values."""
    return [
        f"Its {name} is {found['value']:.3g} for the conversions, where 1 would be right."
        for key, name in _OF_OUTCOMES.items()
        if (found := (entry or {}).get(key)) and found["high"] is not None and _is_off(found)
    ]


def _is_off(calibration: Result) -> bool:
    return bool(abs(calibration["value"] - 1) > _OFF_LEVEL and not calibration["low"] <= 1 <= calibration["high"])


def scorecards(title: str, cards: Result) -> list[Block]:
    found = {name: card for name, card in cards.items() if card and card["rows"]}
    rows = ([name, card["rows"], *(estimate(card, measure) for measure in MEASURES)] for name, card in found.items())
    return table(title, ["", "rows", *MEASURES.values()], rows)


def calibration_table(by: str, cards: Result) -> list[Block]:
    columns = {
        name: {entry[by]: estimate(entry, "calibration") for entry in card.get(f"by_{by}", [])}
        for name, card in cards.items()
        if card and card["rows"] and (by == "position" or _clicks(card) >= _CLICKS_FOR_DECILES)
    }
    rows = ([key, *(column.get(key) for column in columns.values())] for key in sorted(set().union(*columns.values())))
    return table(f"Predicted over observed clicks, by {by}", [by, *columns], rows)


def calibration_chart(title: str, cards: Result) -> list[Chart]:
    """Without the cards that have too few clicks to share among ten points."""
    deciles = {name: card["by_decile"] for name, card in cards.items() if card and card["rows"]}
    lines = [_deciles(name, found) for name, found in deciles.items() if _clicks(cards[name]) >= _CLICKS_FOR_DECILES]
    if not any(len(line.points) > 1 for line in lines):
        return []
    top = max(x for line in lines for x, _ in line.points)
    lines.append(Line("perfect", [(0.0, 0.0), (top, top)], dashed=True))
    form = ".0%" if top > 0.05 else ".2%"
    return chart(title, "predicted click rate, for each tenth of the rows", lines, form, form)


def _clicks(card: Result) -> float:
    return float(card["rows"] * sum(entry["observed"] for entry in card["by_decile"]) / len(card["by_decile"]))


def _deciles(name: str, entries: list[Result]) -> Line:
    ends = [estimate(entry, "observed") for entry in entries]
    band = [(max(end["low"], 0), end["high"]) for end in ends] if all(end["high"] is not None for end in ends) else []
    return Line(name, [(entry["predicted"], entry["observed"]) for entry in entries], band)


def outcomes(entries: Result) -> list[Block]:
    """An entry that has no figures may give the `reason` why."""
    found = {name: entry for name, entry in entries.items() if entry and "reason" not in entry}
    if not found:
        return list(dict.fromkeys(entry["reason"] for entry in entries.values() if entry))
    first = next(iter(found.values()))
    title, propensities = f"Conversion {first['loss'].replace('_', ' ')} over all impressions", first["propensities"]
    columns = {key: name for key, name in (ESTIMATORS | _OF_OUTCOMES).items() if key in first}
    rows = ([name, *map(entry.get, columns)] for name, entry in found.items())
    return [
        *table(title, ["", *columns.values()], rows),
        f"Only clicked rows show an outcome, so they are weighted by propensities from the {propensities['source']}, "
        f"with a floor of {propensities['floor']:.3g} that {propensities['share_clipped']:.1%} of clicks reach. "
        f"{propensities['observed']:,.0f} clicks make an effective sample of "
        f"{propensities['effective_sample_size']:,.0f}.",
    ]
