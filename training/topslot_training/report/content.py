"""What each command's result says, as paragraphs and tables. The terminal and the HTML page both show these."""

from typing import Any, NamedTuple

from topslot.versions.manifest import Manifest

Result = dict[str, Any]
_MEASURES = {
    "log_loss": "log loss",
    "auc": "AUC",
    "normalized_entropy": "normalised entropy",
    "calibration": "calibration",
}
_ESTIMATORS = {"naive": "naive", "ips": "IPS", "snips": "SNIPS", "doubly_robust": "doubly robust"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


Block = str | Table


def cell(value: Any) -> str:
    if isinstance(value, dict):
        if None in (value["value"], value["high"]):
            return cell(value["value"])
        return f"{value['value']:.4f} +-{value['high'] - value['value']:.4f}"
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def table(title: str, header: list[str], rows: Any) -> list[Block]:
    """Nothing, if there are no rows."""
    cells = [[cell(value) for value in row] for row in rows]
    return [Table(title, header, cells)] if cells else []


def as_text(blocks: list[Block]) -> str:
    """Control characters in users' text are shown as escapes, so that they cannot steer a terminal."""

    def safe(text: str) -> str:
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

    def lines(block: Block) -> str:
        if isinstance(block, str):
            return safe(block)
        rows = [list(map(safe, row)) for row in (block.header, *block.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([safe(block.title), *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])

    return "\n\n".join(map(lines, blocks))


def _curve(curve: Result, raw_ctrs: list[float], others: Result | None = None) -> list[Block]:
    others = (others or {}) | {f"{curve['segment']} = {name}": points for name, points in curve["segments"].items()}
    rows = (
        [
            p["position"],
            raw,
            raw / raw_ctrs[0] if raw_ctrs[0] else None,
            p["examination"],
            f"{p['low']:.3f} to {p['high']:.3f}",
        ]
        + [points[slot]["examination"] for points in others.values()]
        for slot, (p, raw) in enumerate(zip(curve["positions"], raw_ctrs, strict=False))
    )
    title = f"Position curve (source: {curve['source']}; {'' if curve['identifiable'] else 'not '}identifiable)"
    return table(title, ["position", "raw CTR", "raw ratio", "examination", "95% interval", *others], rows)


def _quality(title: str, cards: Result) -> list[Block]:
    rows = (
        [name, card["rows"], *(card[m] for m in _MEASURES)] for name, card in cards.items() if card and card["rows"]
    )
    return table(title, ["", "rows", *_MEASURES.values()], rows)


def _calibration(by: str, cards: Result, kind: str = "logged") -> list[Block]:
    columns = {
        name: {e[by]: e["calibration"] for e in card.get(f"by_{by}", [])} for name, card in cards.items() if card
    }
    rows = ([key, *(column.get(key) for column in columns.values())] for key in sorted(set().union(*columns.values())))
    return table(f"Predicted over observed clicks, by {by}, on {kind} rows", [by, *columns], rows)


def _outcomes(entries: Result) -> list[Block]:
    found = {name: entry for name, entry in entries.items() if entry}
    if not found:
        return []
    first = next(iter(found.values()))
    chances = first["propensities"]
    rows = ([name, *(entry[e] for e in _ESTIMATORS), entry["calibration"]] for name, entry in found.items())
    return [
        *table(
            f"Conversion {first['loss'].replace('_', ' ')} over all impressions",
            ["", *_ESTIMATORS.values(), "calibration"],
            rows,
        ),
        f"Propensities come from the {chances['source']}, with a floor of {chances['floor']:.3g} that "
        f"{chances['share_clipped']:.1%} of clicks reach. {chances['observed']:,.0f} clicks make an effective "
        f"sample of {chances['effective_sample_size']:,.0f}.",
    ]


def _counts(counts: Result) -> list[Block]:
    return [f"{count:,} {what}." for what, count in counts.items()]


def verdict(manifest: Manifest) -> list[Block]:
    training, entropy = manifest.training, manifest.metrics.get("normalized_entropy")
    said: list[Block] = [f"Version {manifest.version} was trained by `{manifest.method}` on {training['rows']:,} rows."]
    if entropy is not None:
        said.append(f"On held-out rows its log loss is {entropy:.1%} of that of one rate for all.")
    said.append(manifest.curve.note)
    if (weight := training.get("adversarial_weight")) is not None:
        meaning = "" if weight else ", so no adversary was used"
        said.append(f"The adversarial weight is {weight:g}{meaning} ({training['weight_chosen_by']}).")
    return said + _counts(training["left_out"])


def training(manifest: Manifest) -> list[Block]:
    metrics = manifest.metrics
    return [
        *verdict(manifest),
        *_curve(manifest.curve.model_dump(), manifest.training["raw_ctrs"]),
        *_quality(
            "Held-out rows, before the model learned from them",
            {"logged": metrics, "randomised": metrics["randomized"]},
        ),
        *_outcomes({manifest.conversion_method or "": metrics.get("conversion")}),
    ]


def evaluation(result: Result) -> list[Block]:
    blocks = [
        *_quality(f"Version {result['model']}", {"logged": result, "randomised": result["randomized"]}),
        *_calibration("position", {"calibration": result}),
        *_calibration("decile", {"calibration": result}),
        *_outcomes({"": result["conversion"]}),
        *_counts(result["left_out"]),
    ]
    if policy := result.get("off_policy"):
        kinds = {"logged": "as logged", **{name: _ESTIMATORS[name] for name in ("ips", "snips", "doubly_robust")}}
        rows = ([name, *(policy[f"{name}_per_page"][kind] for kind in kinds)] for name in ("clicks", "value"))
        blocks += table(f"Had this version ranked these {policy['pages']:,} pages", ["per page", *kinds.values()], rows)
        blocks += [policy["warning"]] if policy["warning"] else []
    return blocks


def comparison(result: Result) -> list[Block]:
    methods = {entry["method"]: entry for entry in result["methods"]}
    blocks = _curve(result["curve"], result["raw_ctrs"])
    for key, kind in (("logged", "logged"), ("randomized", "randomised")):
        cards = {name: entry if key == "logged" else entry[key] for name, entry in methods.items()}
        gaps = ([name, *gap.values()] for name, e in list(methods.items())[1:] if (gap := e["difference"][key]))
        blocks += _quality(f"Held-out {kind} rows", cards)
        blocks += table(
            f"The same less {next(iter(methods))}'s, with paired 95% intervals", ["", *_MEASURES.values()], gaps
        )
        blocks += _calibration("position", cards, kind) + _calibration("decile", cards, kind)
    leaks = ([name, entry["leakage"]] for name, entry in methods.items())
    blocks += table("Leakage: the share of position that a fresh probe reads from Z_A", ["", "explained"], leaks)
    blocks += _outcomes({entry["method"]: entry for entry in result["conversion_methods"]})
    return [*blocks, *result["verdict"]]


def diagnosis(result: Result) -> list[Block]:
    models, flips = result["click_models"], result["flips"]
    ranked = (
        [
            m["name"],
            m["family"],
            {"value": m["conditional_perplexity"], "high": m["high"]},
            m["behind_best"],
            m["perplexity"],
        ]
        for m in models
    )
    slots = zip(*(m["by_position"] for m in models), strict=True)
    by_position = ([slot[0]["position"], *(m["conditional_perplexity"]["value"] for m in slot)] for slot in slots)
    return [
        *_curve(result["curve"], result["raw_ctrs"], result["estimates"]),
        *table(
            "Click models on held-out pages, best first",
            ["", "family", "conditional perplexity", "behind the best", "perplexity"],
            ranked,
        ),
        *table("Conditional perplexity by position", ["position", *(m["name"] for m in models)], by_position),
        *table(
            "Flipped pairs: cross-entropy of the other order",
            list(flips[0]) if flips else [],
            (f.values() for f in flips),
        ),
        *result["advice"],
    ]


def audit(result: Result) -> list[Block]:
    clicks = "" if result["clicks"] is None else f" and {result['clicks']:,.0f} clicks"
    span = f", from {result['time_span'][0]} to {result['time_span'][1]}" if result["time_span"] else ""
    columns = ([c["name"], c["part"], c["distinct"], c["gaps"], ", ".join(c["examples"])] for c in result["columns"])
    return [
        f"{result['rows']:,} rows{clicks} in {len(result['files']):,} file{'s' * (len(result['files']) > 1)}{span}.",
        *table("Columns", ["name", "part", "distinct (about)", "gaps", "examples"], columns),
        *table("CTR by position", ["position", "impressions", "CTR"], (p.values() for p in result["positions"])),
        *table(
            "Findings",
            ["count", "what", "examples"],
            ([f["count"], f["what"], "; ".join(f["examples"])] for f in result["findings"]),
        ),
    ]
