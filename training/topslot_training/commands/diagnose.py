"""The position curve that training would use, and which click model explains the log."""

from typing import Any

from topslot.errors import ConfigError, LogError
from topslot_training.analysis.diagnosis.advice import advise
from topslot_training.analysis.diagnosis.flips import count_flips, flip_experiment
from topslot_training.analysis.diagnosis.paging import PagedLog
from topslot_training.analysis.diagnosis.ranking import rank_models
from topslot_training.config import ConfigSource, load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.loading import read_log
from topslot_training.data.log import Log, require_clicks
from topslot_training.data.reading.files import Sources
from topslot_training.methods.prepared import measure_curve
from topslot_training.report.diagnosis import diagnosis
from topslot_training.report.printing import printed_by
from topslot_training.stats.curve.choice import estimates
from topslot_training.trainer.device import contained

_FEWEST_PAGES = 200


@printed_by(diagnosis)
@contained()
def diagnose(
    logs: Sources,
    config: ConfigSource,
    segment: str | None = None,
    events: Sources | None = None,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
) -> dict[str, Any]:
    """The position curve, the click models, the flip experiment and advice. `segment` overrides the config's."""
    config = load_config(config)
    config = config.changed("columns", segment=segment or config.columns.segment)
    with open_logs(logs, config, events, clicks, conversions) as opened:
        log = read_log(opened.files, opened.config)
    require_clicks(log)
    curve, evidence = measure_curve(log)
    models, flips, several_clicks, skipped = [], [], 0.0, []
    try:
        paged = _paged(log)
    except (ConfigError, LogError) as reason:
        skipped = [f"The click models and the flip experiment were left out: {reason}."]
    else:
        models, flips = rank_models(paged), flip_experiment(count_flips(paged.everything(), log.part_count))
        several_clicks = paged.several_clicks / paged.pages
        skipped = [] if flips else ["The flip experiment was left out: no two ads were often shown in both orders."]
    return {
        "rows": log.rows,
        "curve": curve.model_dump(),
        "raw_ctrs": log.raw_ctrs.tolist(),
        "estimates": {
            name: [p.model_dump() for p in found.points()] for name, found in estimates(log, evidence).items()
        },
        "click_models": models,
        "flips": flips,
        "advice": advise(log, curve, models, several_clicks) + skipped,
    }


def _paged(log: Log) -> PagedLog:
    columns = log.config.columns
    if absent := [part for part in ("request", "position", "ad") if not getattr(columns, part)]:
        raise ConfigError(f"they need whole pages, and the config has no columns.{absent[0]}")
    if columns.impressions or (columns.weight and log.sample["weight"].n_unique() > 1):
        raise ConfigError("they need whole pages, which counted or down-sampled rows do not give")
    if len(log.views) == 1:
        raise LogError("the log has one position")
    paged = PagedLog(log)
    if paged.pages < _FEWEST_PAGES:
        raise LogError(f"they need {_FEWEST_PAGES} pages, and the log has {paged.pages}")
    return paged
