"""Where a verb's result goes: stdout, as text or JSON, and an HTML page."""

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from topslot_training.report.content import Block, Report, Result


def show(result: Result, blocks: list[Block], as_json: bool) -> None:
    from topslot_training.report.content import as_text

    print(json.dumps(result, allow_nan=False) if as_json else as_text(blocks))


def write_page(report: Report, out: str | None, verb: str) -> None:
    from topslot_training.report.pages import page
    from topslot_training.runtime.progress import say

    path = Path(out or f"topslot-{verb}-{datetime.now():%Y%m%d-%H%M%S}.html")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page(report), "utf-8")
    say(f"the report is {path}")
