"""A report as one self-contained HTML page."""

from importlib.resources import files

from jinja2 import Environment

from topslot.versions.manifest import Manifest
from topslot_training.report.charts import Chart
from topslot_training.report.content import Block, Report, Table
from topslot_training.report.training import training

REPORT = "report.html"
_NARROW_COLUMNS = 3


def page(report: Report) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(report=report, runs=_runs, format=format, kind=lambda block: type(block).__name__)


def training_page(manifest: Manifest) -> str:
    return page(training(manifest))


def _runs(blocks: list[Block]) -> list[list[Block]]:
    """The blocks in rows of the page. Another chart or a narrow table is set beside the chart that it follows."""
    runs: list[list[Block]] = []
    for block in blocks:
        narrow = isinstance(block, Chart) or (isinstance(block, Table) and len(block.header) <= _NARROW_COLUMNS)
        if narrow and runs and len(runs[-1]) == 1 and isinstance(runs[-1][0], Chart):
            runs[-1].append(block)
        else:
            runs.append([block])
    return runs
