from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from topslot.errors import ConfigError
from topslot_training.simulation.settings import LogSettings, MarketSettings, ShopSettings


def demo() -> None:
    """Simulate a shop, train, serve and call the service."""
    from topslot_training.commands.demo import demo

    demo()


def simulate(
    out: Path,
    /,
    *,
    market: Annotated[MarketSettings | None, Parameter(name="*")] = None,
    shop: bool = False,
    ad_width: int = ShopSettings.ad_width,
    query_width: int = ShopSettings.query_width,
    delay_hours: float = ShopSettings.delay_hours,
) -> None:
    """Write a simulated log with its config and ground truth.

    Args:
        out: A folder for the log, its config and its truth.
        shop: A shop with text, vectors, histories, tables and late orders, in place of a search-ads market. It takes
            --pages, --days, --random-share, --seed and the options below.
        ad_width: The length of a shop's ad vectors.
        query_width: The length of a shop's query vectors.
        delay_hours: The median time from a click to its order in a shop.
    """
    market = market or MarketSettings()
    common = {field.name: getattr(market, field.name) for field in fields(LogSettings)}
    settings = ShopSettings(**common, ad_width=ad_width, query_width=query_width, delay_hours=delay_hours)
    if shop:
        from topslot_training.simulation.shop import simulate_shop

        _refuse_changes(market, MarketSettings(**common), "does not go with --shop")
        names = simulate_shop(settings).write(out)
    else:
        from topslot_training.simulation.feedback import simulate

        _refuse_changes(settings, ShopSettings(**common), "needs --shop")
        names = simulate(market).write(out)
    print(f"wrote {', '.join(names[:-1])} and {names[-1]} in {out}")


def _refuse_changes(given: LogSettings, default: LogSettings, reason: str) -> None:
    for name, value in asdict(given).items():
        if value != getattr(default, name):
            raise ConfigError(f"--{name.replace('_', '-')} {reason}")
