"""The report of `topslot experiment`."""

from topslot_training.report import quality
from topslot_training.report.content import Figure, Report, Result, Section, counted, period, points, table
from topslot_training.report.rivals import TONES

_PER = 1000  # figures are shown for this many requests
_METRICS = {"clicks": "clicks", "revenue": "revenue", "conversions": "conversions", "order_value": "order value"}


def trial(result: Result) -> Report:
    control, version = (result["arms"][result[role]] for role in ("control", "version"))
    metrics = [name for name in _METRICS if control[name] or version[name] or name == result["metric"]]
    arms = {f"{result['control']} (control)": control, result["version"]: version}
    totals = (
        [name, arm["units"], arm["requests"], arm["impressions"], arm["clicks"], arm["calibration"]]
        for name, arm in arms.items()
    )
    rates = {name: arm["per_request"] for name, arm in arms.items()} | {"difference": result["differences"]}
    earned = ([name, *(_scaled(found[metric]) for metric in metrics)] for name, found in rates.items())
    shares = (
        [f"{p['share']:.1%}", f"{p['observed']:.1%}", p["units"], p["p_value"]]
        for p in result["share_check"]["periods"]
    )
    unit = f"by `{result['by']}`" if result["by"] else "by request"
    return Report(
        title=f"{result['version']} against {result['control']}, split {unit}{period(result['span'])}",
        tone=TONES[result["verdict"]] if result["share_check"]["passed"] else "bad",
        headline=_headline(result),
        answer=[" ".join(_next_step(result)), *points("What to watch", _watch(result) + counted(result["left_out"]))],
        figures=[figure for metric in metrics for figure in _change(result, metric)],
        sections=[
            Section(
                "What each arm earned",
                [
                    *table(f"For every {_PER:,} requests", ["", *(_METRICS[metric] for metric in metrics)], earned),
                    *table("In all", ["", "units", "requests", "impressions", "clicks", "calibration"], totals),
                ],
            ),
            Section("The shares", table("Units that got the new version", ["set", "found", "of", "p-value"], shares)),
        ],
    )


def _scaled(estimate: Result) -> Result:
    return {key: estimate[key] and _PER * estimate[key] for key in ("value", "high")}


def _change(result: Result, metric: str) -> list[Figure]:
    level = result["arms"][result["control"]]["per_request"][metric]["value"]
    return quality.change(result["differences"][metric], level, f"{_METRICS[metric]} a request than the control")


def _headline(result: Result) -> str:
    if not result["share_check"]["passed"]:
        return "This split is broken: the shares did not come out as set."
    return {
        "better": "The new version wins on {}.",
        "worse": "The new version loses on {}.",
        "cannot tell": "The split cannot tell yet which version is better on {}.",
    }[result["verdict"]].format(_METRICS[result["metric"]])


def _next_step(result: Result) -> list[str]:
    if not result["share_check"]["passed"]:
        return [
            "Requests were lost or filtered on one side, so the arms do not hold the same kind of traffic. Check that "
            "these are every replica's decision logs, and that neither version's requests failed or timed out."
        ]
    said = [f"It gets {quality.in_words(figure)}." for figure in _change(result, result["metric"])]
    if result["verdict"] == "better":
        return [*said, f"`topslot models promote {result['version']}` gives it all the traffic."]
    if result["verdict"] == "worse":
        return [*said, "`topslot models split --stop` gives all the traffic back to the control."]
    if result["too_little_traffic"]:
        said.append("The smaller arm has too few units or events for its interval to be trusted.")
        said += [f"More traffic helps only if it brings more values of `{result['by']}`."] * bool(result["by"])
    return [*said, _needed(result["needed"])]


def _needed(needed: Result) -> str:
    lift, hours = needed["lift"] and quality.percent(needed["lift"]), needed["more_hours"]
    if not needed["more_requests"]:
        return f"This much traffic would most likely have shown a change of {lift}." if lift else "Nothing was earned."
    wait = f"{hours / 24:,.0f} days" if hours > 48 else f"{hours:.0f} hours" if hours > 1.5 else "an hour or less"
    requests = float(f"{needed['more_requests']:.2g}")
    aim = f"To show a change of {lift} would take about" if lift else "It takes at least"
    return f"{aim} {requests:,.0f} more requests, which is {wait} at this rate."


def _watch(result: Result) -> list[str]:
    """Other metrics that clearly go the other way, units that are only requests, and arms whose level is off."""
    said = [
        f"It also gets {quality.in_words(figure)}."
        for metric, found in result["differences"].items()
        if metric != result["metric"] and found["verdict"] not in ("cannot tell", result["verdict"])
        for figure in _change(result, metric)
    ]
    if (by := result["by"]) and all(arm["units"] == arm["requests"] for arm in result["arms"].values()):
        said.append(
            f"No two requests shared a `{by}`, so this split went by request. Check that callers send that key."
        )
    for name, arm in result["arms"].items():
        found = arm["calibration"]
        card = {"calibration": found["value"], "intervals": {"calibration": [found["low"], found["high"]]}}
        said += quality.level_warnings(card, "The new version's" if name == result["version"] else "The control's")
    return said
