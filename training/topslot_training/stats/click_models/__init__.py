"""Models of how users scan a page. `diagnose` fits them, and the simulator samples from them."""

from topslot_training.stats.click_models.base import ClickModel
from topslot_training.stats.click_models.browsing import UserBrowsing
from topslot_training.stats.click_models.chain import Cascade, DependentClicks, DynamicBayesian
from topslot_training.stats.click_models.independent import Baseline, Examination, Logistic, Mixture

__all__ = ["CLICK_MODELS", "ClickModel"]

CLICK_MODELS: dict[str, type[ClickModel]] = {  # simplest first
    "baseline": Baseline,
    "cascade": Cascade,
    "examination": Examination,
    "logistic": Logistic,
    "mixture": Mixture,
    "dcm": DependentClicks,
    "dbn": DynamicBayesian,
    "ubm": UserBrowsing,
}
