"""The report of `topslot compare`."""

from topslot_training.report import quality, rivals
from topslot_training.report.content import Block, Report, Result, Section, estimate, points, table
from topslot_training.report.learning import adversary, learning_curves
from topslot_training.report.position import position_bias


def comparison(result: Result) -> Report:
    methods = {entry["method"]: entry for entry in result["methods"]}
    name, first = next(iter(methods.items()))
    baseline, verdicts = first.get("baseline"), result["verdict"]
    stages = {
        method: stage for method, entry in methods.items() for stage in entry["stages"] if stage["name"] == "clicks"
    }
    leaks = ([method, estimate(entry, "leakage")] for method, entry in methods.items() if "leakage" in entry)
    details = [
        *learning_curves(stages),
        *adversary(methods.get("adversarial", {})),
        *table("Leakage: the share of position that a fresh probe reads from the network", ["", "explained"], leaks),
    ]
    return Report(
        title=f"{', '.join(methods)}: compared on {first['rows']:,} held-out rows",
        tone=rivals.TONES[baseline["verdict"]] if baseline else "open",
        headline=rivals.verdict(f"`{name}`", baseline) if baseline else verdicts[0],
        answer=[
            *rivals.reasons(baseline, first["rows"]),
            *points("Among the methods", verdicts if len(methods) > 1 else []),
        ]
        if baseline
        else verdicts[1:],
        figures=[*(rivals.figures(baseline) if baseline else quality.against_one_rate(first)), *quality.level(first)],
        sections=[
            Section("Against the baseline", _against_baseline(methods) if baseline else []),
            position_bias(result["curve"], result["raw_ctrs"]),
            Section("All held-out rows", _methods(methods, "logged", "all held-out rows")),
            Section("Randomised rows", _methods(methods, "randomized", "randomised rows")),
            Section(
                "Conversions", quality.outcomes({entry["method"]: entry for entry in result["conversion_methods"]})
            ),
            Section("How they were trained", details),
        ],
    )


def _against_baseline(methods: Result) -> list[Block]:
    variants = rivals.variants(next(iter(methods.values()))["baseline"])
    pairs = {
        f"{method} minus {name}": rival
        for method, entry in methods.items()
        for name, rival in rivals.variants(entry["baseline"]).items()
    }
    return [
        *quality.scorecards("The baseline on the held-out rows", variants),
        *rivals.differences("Each method minus the baseline, on the same rows", pairs),
        *rivals.page_tables(methods, variants),
    ]


def _methods(methods: Result, key: str, rows: str) -> list[Block]:
    cards = {name: entry if key == "logged" else entry[key] for name, entry in methods.items()}
    gaps = ([name, *gap.values()] for name, entry in list(methods.items())[1:] if (gap := entry["difference"][key]))
    return [
        *quality.scorecards(f"Accuracy on {rows}", cards),
        *table(f"The same minus that of {next(iter(methods))}, paired", ["", *quality.MEASURES.values()], gaps),
        *quality.calibration_chart("Observed against predicted click rate", cards),
        *quality.calibration_table("position", cards),
        *quality.calibration_table("decile", cards),
    ]
