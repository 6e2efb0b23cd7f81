"""`topslot compare`: several methods, trained on one split and scored on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from topslot.errors import LogError
from topslot_training.analysis.evaluation.leakage import probe_leakage
from topslot_training.config import ConfigSource, load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.data.log import Log
from topslot_training.data.reading.files import Sources
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.table import CONVERSION_METHODS
from topslot_training.runtime.progress import say
from topslot_training.session import Session, check_request, pick_device
from topslot_training.stats.scorecard import Scorecards, interval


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
) -> dict[str, Any]:
    """By default, every method. Differences are from the first, and conversion methods sit on its network."""
    config, methods = load_config(config), list(dict.fromkeys(methods or METHODS))
    check_request(config, methods, conversion_methods or [], seed)
    with open_logs(logs, config, events, clicks, conversions) as opened, torch.random.fork_rng([]):
        session = Session(Log(opened.files, opened.config), seed, pick_device(device))
        job, cards, table, outcomes = session.job, {}, [], {}
        if not len(job.log.part(job.log.part_count, ["label"])):
            raise LogError("the log is too small to hold rows out for a comparison")
        for method in methods:
            say(f"training {method}")
            done = len(session.trainer.stages)
            fit, held_out = session.fit_clicks(method)
            cards[method] = held_out.scorecards()
            entry = {"method": method, **cards[method].summary(), **_differences(cards[method], cards[methods[0]])}
            entry |= fit.notes | {"stages": [{"name": n, **asdict(p)} for n, p in session.trainer.stages[done:]]}
            table.append(entry | {"leakage": session.trainer.follow(probe_leakage(job, fit.network, fit.held_out))})
            if config.outcome and method == methods[0]:
                say("training the conversion methods")
                outcomes = session.try_outcomes(fit, conversion_methods or list(CONVERSION_METHODS))
    robust = {name: card.estimates()["doubly_robust"] for name, card in outcomes.items()}
    return {
        "curve": job.curve.model_dump(),
        "raw_ctrs": job.observed_ctrs.tolist(),
        "methods": table,
        "conversion_methods": [
            {"method": name, **card.summary(), "difference": interval(robust[name] - next(iter(robust.values())))}
            for name, card in outcomes.items()
        ],
        "verdict": _verdict(cards),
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


def _standings(kind: str, cards: dict[str, Any]) -> str:
    best = min(cards, key=lambda name: cards[name].estimates()["log_loss"][0])
    level = [
        name for name in cards if name != best and not (cards[name].against(cards[best])["log_loss"]["low"] or 0) > 0
    ]
    tail = (
        f"but the rows are too few to tell it from {', '.join(level)}"
        if level
        else "and every other method is clearly worse"
    )
    return f"On {cards[best].rows:,} {kind} rows, {best} has the lowest log loss, {tail}."
