"""Runs the offline verbs and prints their results. Each imports only what it needs."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from pathlib import Path

import topslot_training as api
from topslot_training.config import Config, load_config
from topslot_training.report import content
from topslot_training.report.content import Block, Result
from topslot_training.runtime.progress import say


def _show(args: Namespace, result: Result, blocks: list[Block]) -> None:
    print(json.dumps(result, allow_nan=False) if args.json else content.as_text(blocks))


def _config(args: Namespace) -> Config:
    config = load_config(args.config)
    return config.changed("reading", skip_bad_rows=True) if args.skip_bad_rows else config


def _write_page(args: Namespace, result: Result, page: Callable[[Result], str]) -> None:
    path = Path(args.report or f"topslot-{args.verb}-{datetime.now():%Y%m%d-%H%M%S}.html")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page(result), "utf-8")
    say(f"the report is {path}")


def demo(_: Namespace) -> None:
    from topslot_training.commands.demo import demo

    demo()


def simulate(args: Namespace) -> None:
    from topslot_training.simulation.feedback import simulate
    from topslot_training.simulation.settings import MarketSettings

    simulate(MarketSettings(**{f.name: getattr(args, f.name) for f in fields(MarketSettings)})).write(Path(args.out))
    print(f"wrote log.parquet, config.toml, auctions.parquet and truth.json in {args.out}")


def inspect(args: Namespace) -> None:
    result = api.inspect(args.logs, args.config, args.write_config)
    _show(args, result, content.audit(result))
    if args.write_config:
        say(f"wrote {args.write_config}")


def train(args: Namespace) -> None:
    from topslot_training.report.pages import REPORT

    options = {
        name: getattr(args, name) for name in ("method", "conversion_method", "seed", "device", "events", "warm_start")
    }
    trained = api.train(args.logs, _config(args), args.models, promote=not args.no_promote, **options)
    if trained is None:
        return
    version, report = trained.manifest.version, trained.folder / REPORT
    result = trained.manifest.summary() | {
        "promoted": trained.promoted,
        "objection": trained.objection,
        "report": str(report),
    }
    status = "is now current" if trained.promoted else "is kept, but not promoted"
    _show(args, result, [*content.training(trained.manifest), f"{version} {status}. Its report is {report}"])
    if trained.objection:
        say(
            f"topslot: not promoted: {trained.objection}.\n"
            f"To overrule: topslot models promote {version} --models {args.models}"
        )
        sys.exit(0 if args.no_promote else 3)


def predict(args: Namespace) -> None:
    say(f"wrote {api.predict(args.rows, args.models, args.out, args.version):,} rows to {args.out}")


def evaluate(args: Namespace) -> None:
    result = api.evaluate(args.logs, args.models, args.version, args.config, args.events, args.skip_bad_rows)
    _show(args, result, content.evaluation(result))


def compare(args: Namespace) -> None:
    from topslot_training.report.pages import comparison_page

    options = {name: getattr(args, name) for name in ("methods", "conversion_methods", "seed", "device", "events")}
    result = api.compare(args.logs, _config(args), **options)
    _show(args, result, content.comparison(result))
    _write_page(args, result, comparison_page)


def diagnose(args: Namespace) -> None:
    from topslot_training.report.pages import diagnosis_page

    result = api.diagnose(args.logs, _config(args), args.segment, args.events)
    _show(args, result, content.diagnosis(result))
    _write_page(args, result, diagnosis_page)
