"""The `topslot` command. It imports nothing heavy until a verb runs, so that --help is quick."""

import gc
import sys
from importlib.metadata import entry_points

from cyclopts import App, Parameter

from topslot.cli.models import models_app
from topslot.cli.serve import serve_app
from topslot.errors import TopslotError

_EXTRAS = {
    "train": {"jinja2", "onnx", "polars", "safetensors", "scipy", "threadpoolctl", "torch", "tqdm"},
    "grpc": {"grpc", "open_inference"},
}
"""The packages that each of the optional extras brings."""


def build_app() -> App:
    """The service's verbs, after those that packages declare under the `topslot.verbs` entry point."""
    app = App(
        name="topslot",
        help="Debiased click-through-rate scoring for ad servers.",
        version_flags=[],  # --version names a model version
        default_parameter=Parameter(negative=()),
        help_format="plaintext",
        result_action="return_none",
        error_formatter=lambda error: f"topslot: {error}",
    )
    declared = [verb for entry in entry_points(group="topslot.verbs") for verb in entry.load()]
    for place, verb in enumerate(declared):
        app.command(verb, sort_key=place)
    app.command(models_app())
    app.command(serve_app())
    return app


def main(argv: list[str] | None = None) -> None:
    """Run one verb. A wrong option exits with status 2, and any other mistake with a message and status 1."""
    gc.set_threshold(200_000)  # collections while torch loads its million objects would take seconds
    try:
        build_app()(sys.argv[1:] if argv is None else argv)
    except ModuleNotFoundError as error:
        for extra, packages in _EXTRAS.items():
            if (error.name or "").partition(".")[0] in packages:
                sys.exit(f'topslot: this needs the `{extra}` extra: in the checkout, run pip install ".[{extra}]"')
        raise
    except (TopslotError, OSError) as error:
        sys.exit(f"topslot: {error}")
    gc.freeze()  # nor need the last collection, at exit, look at them
