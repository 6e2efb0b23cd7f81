"""A report as one self-contained HTML page."""

from importlib.resources import files
from itertools import groupby

from jinja2 import Environment

from topslot.versions.manifest import Manifest
from topslot_training.report.charts import Chart
from topslot_training.report.content import Block, Report
from topslot_training.report.training import training

REPORT = "report.html"


def page(report: Report) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(report=report, runs=_runs, format=format, kind=lambda block: type(block).__name__)


def training_page(manifest: Manifest) -> str:
    return page(training(manifest))


def _runs(blocks: list[Block]) -> list[tuple[bool, list[Block]]]:
    """Charts that follow one another are set side by side."""
    return [(charts, list(run)) for charts, run in groupby(blocks, lambda block: isinstance(block, Chart))]
