"""The report of `topslot diagnose`."""

from topslot_training.report.charts import Bar, Bars, Line, chart
from topslot_training.report.content import Block, Report, Result, Section, cell, table
from topslot_training.report.position import position_bias

_FLIP_MODELS = ("baseline", "mixture", "examination", "logistic", "cascade")


def diagnosis(result: Result) -> Report:
    known = result["curve"]["identifiable"]
    return Report(
        title=f"Diagnosis of {result['rows']:,} rows",
        tone="good" if known else "open",
        headline=f"This log {'can' if known else 'cannot'} show how much position matters.",
        answer=result["advice"],
        sections=[
            position_bias(result["curve"] | {"note": ""}, result["raw_ctrs"], result["estimates"]),
            Section("How users scan a page", _click_models(result["click_models"])),
            Section("Flipped pairs", _flips(result["flips"])),
        ],
    )


def _click_models(models: list[Result]) -> list[Block]:
    if not models:
        return []
    ranked = (
        [
            m["name"],
            m["family"],
            {"value": m["conditional_perplexity"], "high": m["high"]},
            m["behind_best"],
            m["perplexity_interval"],
        ]
        for m in models
    )
    slots = zip(*(model["by_position"] for model in models), strict=True)
    by_position = ([slot[0]["position"], *(entry["conditional_perplexity"] for entry in slot)] for slot in slots)
    header = ["", "family", "conditional perplexity", "behind the best", "perplexity"]
    bars = [Bar(model["name"], model["behind_best"]["value"] or 0, cell(model["behind_best"])) for model in models]
    return [
        Bars("How far each click model is behind the best, in conditional perplexity", bars),
        *table("Click models on held-out pages, best first", header, ranked),
        *table("Conditional perplexity by position", ["position", *(model["name"] for model in models)], by_position),
    ]


def _flips(flips: list[Result]) -> list[Block]:
    """The last entry is for all ranks together."""
    if not flips:
        return []
    header = ["rank", "pairs", "views", *flips[0]["above_best"]]
    rows = ([rank["rank"], rank["pairs"], rank["views"], *rank["above_best"].values()] for rank in flips)
    lines = [Line(name, [(rank["rank"], rank[name] - rank["best"]) for rank in flips[:-1]]) for name in _FLIP_MODELS]
    return [
        *chart("Cross-entropy above the best possible", "upper rank", lines, from_zero=True),
        *table("Flipped pairs: cross-entropy of the other order, above the best possible", header, rows),
    ]
