from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from topslot_training.simulation.settings import MarketSettings


def demo() -> None:
    """Simulate a log, train, serve and call the service."""
    from topslot_training.commands.demo import demo

    demo()


def simulate(out: Path, /, *, market: Annotated[MarketSettings | None, Parameter(name="*")] = None) -> None:
    """Write a simulated log with its config and ground truth.

    Args:
        out: A folder for the log, its config and its truth.
    """
    from topslot_training.simulation.feedback import simulate

    simulate(market or MarketSettings()).write(out)
    print(f"wrote log.parquet, config.toml, auctions.parquet and truth.json in {out}")
