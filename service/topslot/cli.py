"""The `topslot` command. It imports nothing heavy until a verb runs, so that --help is quick."""

import argparse
import json
import sys
from importlib import import_module
from typing import Any

from topslot.errors import ConfigError, TopslotError, explain

_TRAINING_PACKAGES = {"jinja2", "matplotlib", "onnx", "onnxscript", "polars", "safetensors", "scipy", "torch", "tqdm"}

SERVE_OPTIONS = {
    "models": "the folder of model versions",
    "host": "the address to listen on (127.0.0.1)",
    "port": "the port to listen on (8000)",
    "workers": "serving processes (one for each core that the container allows)",
    "max_candidates": "the most candidates in a request (10000)",
    "max_body_bytes": "the largest request body (16 MiB)",
    "max_wait_ms": "how long a request may queue in a worker before it gets a 503 (50)",
    "read_timeout_seconds": "how long a client may take to send a request (10)",
    "keep_alive_seconds": "how long an idle connection stays open; keep it above the proxy's (620)",
    "drain_seconds": "how long to go on answering after SIGTERM (1)",
    "shadow": "a version that also scores a share of the traffic, for metrics only",
    "shadow_share": "that share (0.05)",
    "explore": "the share of /rank pages that is filled at random (0)",
    "decision_log": "a folder in which to record every /rank decision",
    "decision_log_bytes": "the size at which a decision file is rotated (256 MiB)",
}


def _serve(args: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from topslot.server.supervisor import serve
    from topslot.settings import Settings

    try:
        settings = Settings(**{name: value for name in SERVE_OPTIONS if (value := getattr(args, name)) is not None})
    except ValidationError as error:
        raise ConfigError(f"{explain(error)} (each setting is an option or a TOPSLOT_* variable)") from error
    serve(settings)


def _list_models(args: argparse.Namespace) -> None:
    from topslot.versions.manifest import read_manifest, verify_files
    from topslot.versions.store import ModelStore

    store = ModelStore(args.models)
    current = store.current()
    versions: list[dict[str, Any]] = []
    for version in store.versions():
        try:
            manifest = read_manifest(store.root / version)
            if version == current:  # reading every version's tables would be slow
                verify_files(store.root / version, manifest)
            details = manifest.summary()
        except TopslotError as error:
            details = {"error": str(error)}
        versions.append(details | {"version": version, "current": version == current})
    if args.json:
        print(json.dumps({"current": current, "versions": versions}))
        return
    for entry in versions:
        loss = entry.get("metrics", {}).get("log_loss")
        quality = "" if loss is None else f"  held-out log loss {loss:.4f}"
        print(
            f"{'*' if entry['current'] else ' '} {entry['version']}  {entry.get('error') or entry['method']}{quality}"
        )


def _change_model(args: argparse.Namespace) -> None:
    from topslot.scorer import Scorer
    from topslot.versions.store import ModelStore

    store = ModelStore(args.models)
    version = args.version if args.action == "promote" else store.previous()
    Scorer.load(args.models, version)  # refuses a damaged one
    if args.action == "promote":
        store.promote(version)
    else:
        version = store.rollback()
    print(json.dumps({"current": version}) if args.json else f"{version} is now current")


def _prune_models(args: argparse.Namespace) -> None:
    from topslot.versions.store import ModelStore

    if args.keep < 0:
        raise ConfigError("--keep cannot be negative")
    removed = ModelStore(args.models).prune(args.keep)
    print(json.dumps({"removed": removed}) if args.json else f"removed {', '.join(removed) or 'nothing'}")


def _add_models(verbs: Any) -> None:
    models = verbs.add_parser("models", help="list, promote, roll back or prune versions")
    actions = models.add_subparsers(dest="action", required=True)
    for name, run, meaning in [
        ("list", _list_models, "show every version; * marks the current one"),
        ("promote", _change_model, "verify a version and make it current"),
        ("rollback", _change_model, "return to the version that was current before"),
        ("prune", _prune_models, "delete old versions, but never the current, the previous or one in use"),
    ]:
        action = actions.add_parser(name, help=meaning, description=meaning)
        if name == "promote":
            action.add_argument("version", metavar="VERSION")
        if name == "prune":
            action.add_argument("--keep", type=int, default=10, help="how many of the newest to keep (10)")
        action.add_argument("--models", required=True, metavar="DIR", help=SERVE_OPTIONS["models"])
        action.add_argument("--json", action="store_true", help="print one JSON document")
        action.set_defaults(run=run)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="topslot", description="Debiased click-through-rate scoring for ad servers.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    import_module("topslot_training.cli").add_verbs(verbs)  # it needs the `train` extra only once a verb runs
    _add_models(verbs)
    serve = verbs.add_parser(
        "serve",
        help="answer /score and /rank",
        epilog="Each option is also a variable, such as TOPSLOT_PORT. Set TOPSLOT_API_KEY to require a key.",
    )
    for name, meaning in SERVE_OPTIONS.items():
        serve.add_argument("--" + name.replace("_", "-"), help=meaning, metavar="X")
    serve.set_defaults(run=_serve)
    return parser


def main(argv: list[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    try:
        args.run(args)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAINING_PACKAGES:
            raise
        sys.exit(f'topslot {args.verb} needs the training extra: in the checkout, run pip install ".[train]"')
    except (TopslotError, OSError) as error:
        sys.exit(f"topslot: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
