"""What can differ between simulations. Each field is an option of `topslot simulate`."""

from dataclasses import dataclass

from topslot.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class LogSettings:
    """What a market and a shop have in common."""

    pages: int = 50_000
    """Pages in the log."""
    days: int = 10
    """Days that the log spans."""
    random_share: float = 0.02
    """The share of pages that show random ads."""
    seed: int = 0
    """The same seed gives the same files."""

    def check(self) -> None:
        self._require_at_least(1, "pages", "days")
        self._require_at_least(0, "seed")
        if not 0 <= self.random_share <= 1:
            raise ConfigError("random_share must lie between 0 and 1")

    def _require_at_least(self, least: int, *names: str) -> None:
        for name in names:
            if not getattr(self, name) >= least:
                raise ConfigError(f"{name} must be at least {least}")


@dataclass(frozen=True, kw_only=True)
class MarketSettings(LogSettings):
    """A search-ads market of ids and numbers, whose ads live for ever."""

    keywords: int = 500
    """Keywords; there are twice as many ads."""
    slots: int = 4
    """Ads on a page."""
    users: str = "examination"
    """The click model that users follow; baseline has no position bias."""
    decay: float = 1.0
    """How fast examination falls with position."""
    private: float = 0.0
    """The standard deviation, in logits, of a signal that the ranker sees and the log lacks."""
    update_minutes: int = 1440
    """How often the ranker learns; 1 is all but continuous."""
    frozen: bool = False
    """Show every keyword the same page, so that no ad ever moves."""
    id_spread: float = 0.35
    """The standard deviation, in logits, of each of the advertiser, ad, keyword and pair effects."""
    nonlinear: float = 0.5
    """The strength of the numeric features' non-linear effect."""
    base_ctr: float = 0.07
    """The top-slot CTR of a typical ad."""

    def check(self) -> None:
        super().check()
        self._require_at_least(1, "keywords", "slots", "update_minutes")
        self._require_at_least(0, "private", "id_spread")
        if not 0 < self.base_ctr < 1:
            raise ConfigError("base_ctr must lie between 0 and 1")


@dataclass(frozen=True, kw_only=True)
class ShopSettings(LogSettings):
    """A shop, whose numbers of ads, queries and users follow from `pages`."""

    ad_width: int = 12
    query_width: int = 12
    """Vectors of one width share their axes, as if from one encoder. Vectors of two widths do not."""
    delay_hours: float = 24
    """The median time from a click to its order, for a product of the median price."""

    def check(self) -> None:
        super().check()
        self._require_at_least(1, "ad_width", "query_width")
        self._require_at_least(0, "delay_hours")
