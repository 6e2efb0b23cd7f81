"""`topslot compare`: several methods, trained on one split and scored on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from topslot.errors import LogError
from topslot_training.analysis.evaluation.assessment import assess
from topslot_training.analysis.evaluation.baseline import BASELINE, LEVELLED, PositionLevels, baseline_column
from topslot_training.analysis.evaluation.leakage import probe_leakage
from topslot_training.analysis.evaluation.pages import bid_column
from topslot_training.config import ConfigSource, load_config
from topslot_training.data.encoded import with_inputs
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.reading.files import Sources
from topslot_training.methods.click.finishing import HeldOut, fit_clicks
from topslot_training.methods.click.fit import ClickFit
from topslot_training.methods.click.predictions import probabilities
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.outcomes import OutcomeData
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.methods.prepared import Prepared, examination_of, prepare
from topslot_training.methods.training import check_outcome_columns, check_request, new_trainer
from topslot_training.release.intake import take_in
from topslot_training.report.comparison import comparison
from topslot_training.report.printing import printed_by
from topslot_training.runtime.progress import say
from topslot_training.stats.scorecard import Scorecard, Scorecards, interval, sign_of, with_intervals
from topslot_training.trainer.device import contained, pick_device
from topslot_training.trainer.loop import Trainer


@printed_by(comparison)
def compare(
    logs: Sources,
    config: ConfigSource,
    *,
    methods: Sequence[str] | None = None,
    conversion_methods: Sequence[str] | None = None,
    seed: int = 0,
    device: str = "cpu",
    events: Sources | None = None,
    clicks: Sources | None = None,
    conversions: Sources | None = None,
    baseline: str | None = None,
    bid: str | None = None,
) -> dict[str, Any]:
    """By default, every method. Differences are from the first, and conversion methods sit on its network.

    `baseline` and `bid` are as in `evaluate`. Each method then has a `baseline`, and the result has the first one's.
    """
    config, methods = load_config(config), list(dict.fromkeys(methods or METHODS))
    check_request(config, methods, list(conversion_methods or ()), seed)
    place = pick_device(device)
    with open_logs(logs, config, events, clicks, conversions) as opened, contained():
        check_outcome_columns(opened.config, list(conversion_methods or ()))
        carried = [baseline_column(baseline), *bid_column(bid, opened.files, opened.config.columns)] if baseline else []
        intake = take_in(opened, carried=carried)
        if not len(intake.log.part(intake.log.part_count, ["label"])):
            raise LogError("the log is too small to hold rows out for a comparison")
        data = prepare(intake.log, intake.history)
        trainer, cards, table, outcomes = new_trainer(data, seed, place), {}, [], {}
        for method in methods:
            say(f"training {method}")
            done = len(trainer.stages)
            fit, unseen = fit_clicks(data, trainer, method)
            cards[method] = Scorecards().add(fit.held_out, unseen.served)
            entry = {"method": method, **cards[method].summary(), **_differences(cards[method], cards[methods[0]])}
            entry |= fit.adversary.model_dump() if fit.adversary else {}
            entry["stages"] = list(map(asdict, trainer.stages[done:]))
            if baseline:
                entry |= _beside_baseline(_scored(trainer, fit, unseen), baseline, data)
            leakage = with_intervals(
                {"leakage": trainer.follow(probe_leakage(data, trainer, fit.network, fit.held_out))}
            )
            table.append(entry | leakage | {"intervals": entry["intervals"] | leakage["intervals"]})
            if intake.clicks is not None and method == methods[0]:
                shared = OutcomeData.of(data, trainer, fit.network, intake.clicks, intake.until)
                tried = shared.try_methods(conversion_methods or list(CONVERSION_METHODS))
                outcomes = {name: trial.card for name, trial in tried.items()}
    robust = {name: card.estimates()["doubly_robust"] for name, card in outcomes.items()}
    return {
        "curve": data.curve.model_dump(),
        "raw_ctrs": intake.new.raw_ctrs.tolist(),
        "methods": table,
        **({BASELINE: table[0][BASELINE]} if baseline else {}),
        "conversion_methods": [
            {"method": name, **card.summary(), "difference": interval(robust[name] - next(iter(robust.values())))}
            for name, card in outcomes.items()
        ],
        "verdict": _verdict(cards),
    }


def _scored(trainer: Trainer, fit: ClickFit, unseen: HeldOut) -> pl.DataFrame:
    """The held-out rows with `position_pctr` and `pctr`."""
    top_slot = np.full(len(fit.held_out), fit.network.bypass.table[0, 0], np.float32)
    pctr = probabilities(trainer, fit.network, with_inputs(fit.held_out, {"position_ctr": top_slot}))
    return fit.held_out.with_columns(position_pctr=unseen.served, pctr=pctr, unseen=True)


def _beside_baseline(rows: pl.DataFrame, column: str, data: Prepared) -> dict[str, Any]:
    rows = rows.with_columns(examination=examination_of(data.curve, rows))
    levels = PositionLevels.fit([rows], column, "segment" if data.curve.segment else None)
    rivals = [BASELINE, LEVELLED] if rows["position"].n_unique() > 1 else [BASELINE]
    found = assess([levels.add_to(rows)], len(rows), rivals, slicers=[], by_request=bool(data.config.columns.request))
    return {name: found[name] for name in ("ranking", "random_pages")} | {
        BASELINE: found[BASELINE] | {"column": column}
    }


def _differences(mine: Scorecards, first: Scorecards) -> dict[str, Any]:
    randomized = mine.randomized.against(first.randomized) if mine.randomized.rows else None
    return {"difference": {"logged": mine.logged.against(first.logged), "randomized": randomized}}


def _verdict(cards: dict[str, Scorecards]) -> list[str]:
    cannot_tell = (
        "Logged rows alone cannot tell which method is less biased: a model that credits position for an "
        "ad's relevance, or the reverse, predicts them as well as one that has it right."
    )
    random = {name: card.randomized for name, card in cards.items()}
    if not next(iter(random.values())).rows:
        return [
            _standings("logged", {n: c.logged for n, c in cards.items()}),
            cannot_tell,
            "No held-out row is randomised.",
        ]
    return [
        _standings("randomised", random),
        _standings("logged", {n: c.logged for n, c in cards.items()}),
        cannot_tell,
    ]


def _standings(kind: str, cards: dict[str, Scorecard]) -> str:
    best = min(cards, key=lambda name: cards[name].estimates()["log_loss"][0])
    level = [name for name in cards if name != best and sign_of(cards[name].against(cards[best])["log_loss"]) < 1]
    tail = (
        f"but the rows are too few to tell it from {', '.join(level)}"
        if level
        else "and every other method is clearly worse"
    )
    said = f"On {cards[best].rows:,} {kind} rows, {best} has the lowest log loss, {tail}."
    return said if len(cards) > 1 else f"Only {best} was trained, and scored on {cards[best].rows:,} {kind} rows."
