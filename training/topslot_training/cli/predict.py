from topslot.cli.options import Models
from topslot_training.cli.options import Logs, Version


def predict(rows: Logs, /, *, models: Models, out: str, version: Version = None) -> None:
    """Add scores to the rows of a file.

    Args:
        out: The file to write, ending in .csv or .parquet.
    """
    from topslot_training.commands.predict import predict
    from topslot_training.runtime.progress import say

    say(f"wrote {predict(rows, models, out, version):,} rows to {out}")
