"""What can differ between simulated markets. Each field is an option of `topslot simulate`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MarketSettings:
    pages: int = 50_000
    """Pages in the log."""
    days: int = 10
    """Days that the log spans."""
    keywords: int = 500
    """Keywords; there are twice as many ads."""
    slots: int = 4
    """Ads on a page."""
    users: str = "examination"
    """The click model that users follow; baseline has no position bias."""
    decay: float = 1.0
    """How fast attention falls with position."""
    random_share: float = 0.02
    """The share of pages that show random ads."""
    private: float = 0.0
    """The spread, in logits, of a signal that the ranker sees and the log lacks."""
    update_minutes: int = 1440
    """How often the ranker learns; 1 is all but continuous."""
    frozen: bool = False
    """Show every keyword the same page, so that no ad ever moves."""
    id_spread: float = 0.35
    """The spread, in logits, of each of the advertiser, ad, keyword and pair effects."""
    nonlinear: float = 0.5
    """The strength of the numeric features' non-linear effect."""
    base_ctr: float = 0.07
    """The top-slot CTR of a typical ad."""
    seed: int = 0
    """The same seed gives the same market."""
