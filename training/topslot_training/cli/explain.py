from topslot.cli.options import Models
from topslot_training.cli.options import Logs, Version


def explain(rows: Logs, /, *, models: Models, out: str, version: Version = None) -> None:
    """Add scores to the rows of a file, and split each among the features.

    Args:
        out: The file to write, ending in .csv or .parquet.
    """
    from topslot_training.commands.explain import explain
    from topslot_training.runtime.progress import say

    say(f"wrote {explain(rows, models, out, version):,} rows to {out}")
