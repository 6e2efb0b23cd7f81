"""What can differ between simulated markets. Each field is an option of `topslot simulate`."""

from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class MarketSettings:
    pages: int = _option(50_000, "pages in the log")
    days: int = _option(10, "days that the log spans")
    keywords: int = _option(500, "keywords; there are twice as many ads")
    slots: int = _option(4, "ads on a page")
    users: str = _option("examination", "the click model that users follow; baseline has no position bias")
    decay: float = _option(1.0, "how fast attention falls with position")
    random_share: float = _option(0.02, "the share of pages that show random ads")
    private: float = _option(0.0, "the spread, in logits, of a signal that the ranker sees and the log lacks")
    update_minutes: int = _option(1440, "how often the ranker learns; 1 is all but continuous")
    frozen: bool = _option(False, "show every keyword the same page, so that no ad ever moves")
    id_spread: float = _option(0.35, "the spread, in logits, of each of the advertiser, ad, keyword and pair effects")
    nonlinear: float = _option(0.5, "the strength of the numeric features' non-linear effect")
    base_ctr: float = _option(0.07, "the top-slot CTR of a typical ad")
    seed: int = _option(0, "the same seed gives the same market")
