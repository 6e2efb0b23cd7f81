"""One self-contained HTML page for a training, a comparison or a diagnosis."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment

from topslot.versions.manifest import Manifest
from topslot_training.report import content
from topslot_training.report.content import Block, Result
from topslot_training.report.plots import Plots

REPORT = "report.html"


def _page(title: str, verdict: Sequence[Block], plots: Plots, blocks: list[Block]) -> str:
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(title=title, verdict=verdict, plots=plots.svgs, blocks=blocks)


def training_page(manifest: Manifest) -> str:
    plots, training = Plots(), manifest.training
    plots.curve(manifest.curve.model_dump(), training["raw_ctrs"])
    plots.calibration({"logged": manifest.metrics, "randomised": manifest.metrics["randomized"]}, "held-out")
    plots.weights(training.get("weight_trials"))
    plots.learning(
        {stage["name"]: stage["losses"] for stage in training["stages"] if stage["name"].startswith("clicks")}
    )
    features = ([f.name, f.kind, "context" if f.context else "candidate"] for f in manifest.encoder.features)
    blocks = content.training(manifest) + content.table("Features", ["name", "kind", "side"], features)
    return _page("topslot training report", content.verdict(manifest), plots, blocks)


def comparison_page(result: Result) -> str:
    plots, methods = Plots(), {entry["method"]: entry for entry in result["methods"]}
    plots.curve(result["curve"], result["raw_ctrs"])
    plots.calibration(methods, "logged")
    plots.calibration({name: entry["randomized"] for name, entry in methods.items()}, "randomised")
    plots.weights(methods.get("adversarial", {}).get("weight_trials"))
    plots.learning({name: s["losses"] for name, e in methods.items() for s in e["stages"] if s["name"] == "clicks"})
    return _page("topslot comparison", result["verdict"], plots, content.comparison(result))


def diagnosis_page(result: Result) -> str:
    plots = Plots()
    plots.curve(result["curve"], result["raw_ctrs"], result["estimates"])
    plots.click_models(result["click_models"])
    plots.flips(result["flips"])
    return _page("topslot diagnosis", result["advice"], plots, content.diagnosis(result))
