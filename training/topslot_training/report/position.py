"""Position bias, in words, as a chart and as a table."""

from typing import Any

from topslot_training.report.charts import Line, chart
from topslot_training.report.content import Block, Result, Section, table
from topslot_training.report.quality import percent

NO_POSITIONS = (
    "The log has one position or none, so no position bias is removed. If a column holds each row's slot, name it in "
    "columns.position, and do not list it as a feature."
)
_MOST_LINES = 6  # as many as have a colour of their own; the table has them all


def position_bias(curve: Result, raw_ctrs: list[float], estimates: Result | None = None) -> Section:
    """`estimates` are other measurements of the curve. A segment's curve ends at that segment's last slot."""
    overall = curve["positions"]
    if len(overall) < 2:
        return Section("Position bias", [])
    others = (estimates or {}) | {f"{curve['segment']} = {name}": found for name, found in curve["segments"].items()}
    curves = {"all pages" if others else "examination": overall} | others
    ratios = [(slot, ctr / raw_ctrs[0]) for slot, ctr in enumerate(raw_ctrs, 1)] if raw_ctrs and raw_ctrs[0] else []
    lines = [
        Line(name, [(p["position"], p["examination"]) for p in found], [(p["low"], p["high"]) for p in found])
        for name, found in list(curves.items())[:_MOST_LINES]
    ]
    lines.append(Line("raw click rate", ratios, dashed=True))
    columns: list[dict[int, Any]] = [
        dict(enumerate(raw_ctrs, 1)),
        *({p["position"]: _ranged(p) for p in found} for found in curves.values()),
    ]
    rows = ([p["position"], *(column.get(p["position"]) for column in columns)] for p in overall)
    blocks: list[Block] = [
        _in_words(curve, dict(ratios)),
        *chart("Examination of each slot, relative to the top one", "position", lines, y_format=".0%", from_zero=True),
        *table(f"Position curve (source: {curve['source']})", ["position", "raw CTR", *curves], rows),
    ]
    return Section("Position bias", blocks + [curve["note"]] * bool(curve["note"]))


def _ranged(point: Result) -> str:
    ends = " ({low:.2f} to {high:.2f})".format(**point) if point["low"] < point["high"] else ""
    return f"{point['examination']:.2f}{ends}"


def _in_words(curve: Result, ratios: dict[int, float]) -> str:
    """Of the lowest slot. Where segments have curves, the one for all pages is a mixture that fits none of them."""
    segment, points = max(curve["segments"].items(), key=lambda item: len(item[1]), default=(None, curve["positions"]))
    last = points[-1]
    value, low, high = (percent(last[key]) for key in ("examination", "low", "high"))
    subject = f"Where `{curve['segment']}` is {segment}, the" if segment else "The"
    ratio = None if segment else ratios.get(last["position"])
    raw = "" if ratio is None else f" The raw click rates suggest {percent(ratio)}."
    return (
        f"{subject} same ad gets {value} ({low} to {high}) as many clicks in slot {last['position']} as in the top slot"
        f"{'' if curve['identifiable'] else ', at a guess'}.{raw} "
        "Scores are for the top slot, so that no ad gains from where it used to be shown."
    )
