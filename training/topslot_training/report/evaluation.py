"""The report of `topslot evaluate`."""

from topslot_training.report import quality, rivals
from topslot_training.report.content import Block, Report, Result, Section, Tone, counted, points, table
from topslot_training.report.slices import slice_tables, slice_warnings

_SUBJECT = "this version"


def evaluation(result: Result) -> Report:
    others = [result[key] for key in ("baseline", "against") if key in result]
    variants = {name: found for rival in others for name, found in rivals.variants(rival).items()}
    own = {_SUBJECT: result, f"{_SUBJECT}, randomised rows": result["randomized"]}
    watch = quality.level_warnings(result) + slice_warnings(result["slices"]) + counted(result["left_out"])
    watch += quality.outcome_warnings(result["conversion"])
    if (baseline := result.get("baseline")) and baseline["is_feature"]:
        watch.insert(0, f"`{baseline['column']}` is one of this version's features, so the version cannot replace it.")
    tone, headline = _headline(result, others)
    figures = [figure for rival in others for figure in rivals.figures(rival)] or quality.against_one_rate(result)
    return Report(
        title=f"Version {result['model']}, evaluated on {result['rows']:,} rows",
        tone=tone,
        headline=headline,
        answer=[
            *dict.fromkeys(line for rival in others for line in rivals.reasons(rival, result["rows"])),
            *([] if others else ["To compare it with the model that runs today, add `--baseline COLUMN`."]),
            *points("What to watch", watch),
        ],
        figures=[*figures, *quality.level(result)],
        sections=[
            Section(
                "Accuracy",
                [
                    *quality.scorecards("At the logged positions", own | variants),
                    *rivals.differences("This version minus each of them, on the same rows", variants),
                ],
            ),
            Section("Ranking", rivals.page_tables({_SUBJECT: result}, variants) + _policy(result.get("off_policy"))),
            Section("Slices", slice_tables(result["slices"])),
            Section(
                "Calibration",
                [
                    *quality.calibration_chart("Observed against predicted click rate", own),
                    *quality.calibration_table("position", {"calibration": result}),
                    *quality.calibration_table("decile", {"calibration": result}),
                ],
            ),
            Section("Conversions", quality.outcomes({_SUBJECT: result["conversion"]})),
        ],
    )


def _headline(result: Result, others: list[Result]) -> tuple[Tone, str]:
    if not others:
        said = [f"This version makes {quality.in_words(figure)}." for figure in quality.against_one_rate(result)]
        return "open", "".join(said) or "These rows have too few clicks to judge the version by."
    tones = {rivals.TONES[rival["verdict"]] for rival in others}
    headline = " ".join(rivals.verdict(_SUBJECT, rival) for rival in others)
    return "bad" if "bad" in tones else "open" if "open" in tones else "good", headline


def _policy(policy: Result | None) -> list[Block]:
    if not policy:
        return []
    kinds = {"logged": "as logged", **{name: quality.ESTIMATORS[name] for name in ("ips", "snips", "doubly_robust")}}
    rewards = [name for name in ("clicks", "value") if policy[f"{name}_per_page"]]
    rows = ([name, *(policy[f"{name}_per_page"][kind] for kind in kinds)] for name in rewards)
    title = f"Had this version ranked these {policy['pages']:,} pages"
    return table(title, ["a page", *kinds.values()], rows) + ([policy["warning"]] if policy["warning"] else [])
