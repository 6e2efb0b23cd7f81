"""The report on a new version: whether to ship it, what to watch, and then how it came to be.

It is made from the manifest alone. Versions of different ages record different things, so every key is optional.
"""

import numpy as np

from topslot.versions.manifest import Manifest
from topslot_training.report import quality
from topslot_training.report.charts import Bar, Bars, Line, chart
from topslot_training.report.content import Block, Figure, Report, Result, Section, Tone, counted, period, points, table
from topslot_training.report.learning import adversary, learning_curves
from topslot_training.report.position import NO_POSITIONS, position_bias
from topslot_training.report.slices import slice_tables, slice_warnings
from topslot_training.stats.scorecard import sign_of

_VERDICTS: dict[str | None, tuple[Tone, str]] = {
    "pass": ("good", "Pass: this version is fit to ship."),
    "fail": ("bad", "Fail: do not ship this version."),
    "cannot tell": ("open", "Cannot tell: hold this version back until someone has looked at the reasons."),
    None: ("open", "No verdict was recorded for this version."),
}
_MOST_FEATURES = 15
_MOST_EXAMPLES = 3


def training(manifest: Manifest) -> Report:
    record, metrics = manifest.training, manifest.metrics
    gate, slices = record.get("gate") or {}, record.get("slices") or {}
    tone, headline = _VERDICTS[gate.get("verdict")]
    if gate.get("verdict") == "cannot tell" and not gate["against"]:  # there may be no version to keep in its place
        headline = "Cannot tell whether this version is fit to ship."
    figures = [*_against_current(gate, metrics), *quality.against_one_rate(metrics), *quality.level(metrics)]
    held_out = {"all rows": metrics, "randomised rows": metrics.get("randomized")} if metrics else {}
    rows = f"{record['rows']:,} new rows, with a history" if record.get("warm_start") else f"{record['rows']:,} rows"
    return Report(
        title=f"Version {manifest.version}, trained on {rows}{period(record.get('span'))}",
        tone=tone,
        headline=headline,
        answer=[
            *map(_sentence, gate.get("reasons", [])),
            _standing(gate, metrics),
            *points("What to watch", _watch(manifest, gate, slices) or ["Nothing stands out."] * (tone == "good")),
            *points("What the verdict rests on", map(_sentence, gate.get("evidence", []))),
        ],
        figures=figures,
        sections=[
            position_bias(manifest.curve.model_dump(), record.get("raw_ctrs", [])),
            Section("The features that matter", _features(record)),
            Section("Slices of the held-out rows", slice_tables(slices), in_terminal=False),
            Section(
                "Accuracy",
                [
                    *quality.scorecards("Held-out rows", held_out),
                    *quality.calibration_chart("Observed against predicted click rate", held_out),
                ],
            ),
            Section("Conversions", _conversions(manifest), in_terminal=False),
            Section("How it was trained", _method(manifest), in_terminal=False),
        ],
    )


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def _against_current(gate: Result, metrics: Result) -> list[Figure]:
    if not (difference := gate.get("log_loss_difference")) or not metrics.get("log_loss"):
        return []
    theirs = metrics["log_loss"] - (difference["value"] or 0)
    return quality.change(difference, theirs, "prediction error than the current version")


def _standing(gate: Result, metrics: Result) -> str:
    """How it compares, in one or two sentences."""
    if figures := _against_current(gate, metrics):
        sign = sign_of(gate["log_loss_difference"])
        how = {-1: "better than", 0: "about as well as", 1: "worse than"}[sign]
        tolerated = " That is too little, or too uncertain, to hold it back." * (sign > 0 and gate["verdict"] == "pass")
        return (
            f"It predicts clicks {how} the current version, {gate['against']}, "
            f"with {figures[0].value} error {figures[0].interval}.{tolerated}"
        )
    gain = "".join(f"It makes {quality.in_words(figure)}. " for figure in quality.against_one_rate(metrics))
    if gate.get("against"):
        return (
            f"{gain}Too few clicks are new to both to say how it compares with the current version, {gate['against']}."
        )
    return (
        f"{gain}It was not measured against another version. To compare it with the model that runs today, use "
        "`topslot evaluate --baseline COLUMN` on a later log."
    )


def _watch(manifest: Manifest, gate: Result, slices: Result) -> list[str]:
    said = [
        f"{found['count']:,} {found['what']}"
        + (f", such as {'; '.join(map(str, found['examples'][:_MOST_EXAMPLES]))}." if found["examples"] else ".")
        for found in gate.get("findings", [])
        if not any(found["what"] in reason for reason in gate["reasons"])
    ]
    said += quality.level_warnings(manifest.metrics) + slice_warnings(slices)
    if manifest.curve.source == "none":
        said.append(NO_POSITIONS)
    elif manifest.curve.source == "features":
        said.append(
            "This log cannot show how much position matters, so the correction for it is a guess. "
            "Showing a few pages in random order (`topslot serve --explore`) would measure it."
        )
    elif manifest.curve.source == "movement":
        said.append(
            "The log has too few randomised pages to check the correction for position, so scores may run high or low."
        )
    return said + counted(manifest.training.get("left_out", {}))


def _features(record: Result) -> list[Block]:
    blocks: list[Block] = []
    importance = sorted(record.get("importance", {}).items(), key=lambda item: -item[1]["value"])
    if total := sum(move["value"] for _, move in importance):
        bars = [
            Bar(name, move["value"], f"{move['value'] / total:.1%} ± {(move['high'] - move['value']) / total:.1%}")
            for name, move in importance[:_MOST_FEATURES]
        ]
        leading = ", ".join(f"`{bar.name}` ({bar.text})" for bar in bars[:3])
        blocks += [
            f"Scores depend most on {leading}. `topslot explain` splits any one score among the features.",
            Bars("Each feature's share of the movement in scores, on held-out rows", bars),
        ]
    columns = record["config"]["columns"]
    always_paired = {columns["query"], columns["ad"]}  # whether or not that pair matters
    pairs = [names for names in record.get("pairs", []) if len(names) > 1 and set(names) != always_paired]
    for found, title in ((record.get("matches", []), "match one another"), (pairs, "matter in combination")):
        groups = (" and ".join(f"`{name}`" for name in names) for names in found)
        blocks += points(f"Features that {title}", groups)
    return blocks


def _conversions(manifest: Manifest) -> list[Block]:
    blocks = quality.outcomes({manifest.conversion_method or "": manifest.metrics.get("conversion")})
    if delay := manifest.training.get("delay"):
        by_age = [(hours / 24, share) for hours, share in zip(delay["hours"], delay["share"], strict=True)]
        half = float(np.interp(0.5, delay["share"], delay["hours"], right=np.nan))
        when = f"{half / 24:.2g} days" if half >= 48 else f"{half:.2g} hours"
        said = f"Half of the conversions have come within {when} of the click. " if half >= 0 else ""
        title, lines = "Share of conversions that have come", [Line("conversions", by_age)]
        return [
            f"{said}A recent click counts only for as much as its age allows.",
            *chart(title, "days since the click", lines, y_format=".0%", from_zero=True),
            *blocks,
        ]
    return blocks


def _method(manifest: Manifest) -> list[Block]:
    record = manifest.training
    said = f"The method is `{manifest.method}`."
    if parent := record.get("warm_start"):
        said += f" Training went on from version {parent}."
    if days := record.get("half_life_days"):
        said += f" Click rates drift, and what was learned of the strongest drift fades by half in {days:.3g} days."
    curves = {stage["name"]: stage for stage in record.get("stages", []) if stage["name"].startswith("clicks")}
    features = ([f.name, f.kind, "request" if f.context else "candidate"] for f in manifest.encoder.features)
    return [
        said,
        *learning_curves(curves),
        *adversary(record),
        *table("Features", ["name", "kind", "one for each"], features),
    ]
