"""`topslot experiment`: what each version earned during a live split."""

from typing import Any

from topslot.errors import ConfigError, LogError
from topslot_training.analysis.experiment.arms import METRICS, Arms
from topslot_training.analysis.experiment.requests import Requests
from topslot_training.config import Config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.reading.files import Sources
from topslot_training.report.experiment import trial
from topslot_training.report.printing import printed_by
from topslot_training.stats.scorecard import interval

_VERDICTS = {1: "better", -1: "worse", 0: "cannot tell"}


@printed_by(trial)
def experiment(
    decisions: Sources,
    events: Sources | None = None,
    *,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    version: str | None = None,
    metric: str | None = None,
    lift: float | None = None,
    value: str | None = None,
) -> dict[str, Any]:
    """Judge the latest split in the decision logs, or the latest that tried `version`.

    One `metric` alone decides, since each further one would be another chance of a false win. It is revenue for a
    request, or clicks where nothing was charged. `lift` is the change worth finding, as a share such as 0.02.
    `value` is the events' column of order values, if its name is not a usual one.
    """
    if metric not in (None, *METRICS):
        raise ConfigError(f"the metric must be one of {', '.join(METRICS)}")
    if lift is not None and not 0 < lift <= 1:
        raise ConfigError("the lift must be a share above 0, such as 0.02 for 2%")
    with open_logs(decisions, Config().changed("columns", value=value), events, clicks, conversions) as opened:
        if opened.decisions is None or opened.join is None:
            raise LogError("an experiment is read from decision logs, which `topslot serve --decision-log DIR` writes")
        requests, counts = Requests(opened.decisions), opened.join.summary()
    chosen = requests.choose(version)
    arms = Arms.of(requests.frames(chosen), requests.count(chosen))
    metric = metric or ("revenue" if arms.totals["revenue"].any() else "clicks")
    shares = arms.share_check()
    sign = arms.sign(metric) if shares["passed"] else 0
    return {
        **chosen._asdict(),
        "span": list(arms.span),
        "metric": metric,
        "verdict": _VERDICTS[sign],
        "winner": {1: chosen.version, -1: chosen.control}.get(sign),
        "arms": {chosen.control: arms.summary(0), chosen.version: arms.summary(1)},
        "differences": {
            name: interval(arms.difference(name)) | {"verdict": _VERDICTS[arms.sign(name)]} for name in METRICS
        },
        "share_check": shares,
        "too_little_traffic": arms.shortfall(metric) > 1,
        "needed": arms.traffic_needed(metric, lift) if shares["passed"] and not sign else None,
        "left_out": counts | dict(requests.counts),
    }
