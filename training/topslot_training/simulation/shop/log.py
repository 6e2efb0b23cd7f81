"""A shop's log under a ranker that learns from its own biased clicks, and later auctions with their truth."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl

from topslot.types import Arrays, Floats, Ints
from topslot_training.simulation.files import write_files
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop.catalogue import named
from topslot_training.simulation.shop.world import DEVICES, NO_BRAND, PLACEMENTS, Shop, Visits

CURVES = {"search": [1, 0.6, 0.4, 0.28], "grid": [1, 0.85, 0.7, 0.45, 0.5, 0.38], "carousel": [1, 0.8, 0.7]}
"""Each placement's true examination curve. The grid's rises where its second row begins."""

_SLOTS = max(map(len, CURVES.values()))
_EXAMINATION = np.array([np.pad(CURVES[name], (0, _SLOTS - len(CURVES[name]))) for name in PLACEMENTS])
_START, _DAY_MS = np.datetime64("2026-03-01", "ms"), 86_400_000
_UNLOGGED_DAYS = 2
_TRUTH_AUCTIONS, _TRUTH_DAYS = 3000, 0.25
_PRIOR_VIEWS, _PRIOR_CTR = 30, 0.08
_RANKER_NOISE = 0.25
_MORE_THAN_ONE = 0.25  # after each item, the probability that an order holds another

type _Pages = tuple[Visits, Arrays]
"""Visits, with columns of [page, ad]."""

CONFIG = """\
[columns]
click = "click"
position = "position"
request = "request_id"
time = "time"
ad = "ad_id"
query = "query_id"
randomized = "randomized"
segment = "placement"
conversion = "conversion"
conversion_time = "conversion_time"
value = "order_value"

[features]
categorical = ["user_id", "placement", "device", "query_id", "ad_id", "brand", "category"]
numeric = ["hour", "price"]
lists = ["brands_clicked"]
text = ["query", "title"]
vectors = ["query_vector", "ad_vector"]
context = ["user_id", "placement", "device", "query_id", "hour", "brands_clicked", "query", "query_vector"]

[tables.ads]
path = "{prefix}ads.parquet"
key = "ad_id"

[tables.queries]
path = "{prefix}queries.parquet"
key = "query_id"
"""


@dataclass(frozen=True)
class SimulatedShop:
    """A shop's files."""

    settings: ShopSettings
    log: pl.DataFrame
    """`conversion` is 1 only where the order came before the log ended. `old_pctr` is the old ranker's estimate."""
    ads: pl.DataFrame
    queries: pl.DataFrame
    auctions: pl.DataFrame
    """The next six hours, every eligible ad, with `true_ctr`, `true_cvr`, `true_value`, and `new_ad` for
    an ad that appeared on the log's last day or later."""

    def write(self, folder: Path, prefix: str = "") -> list[str]:
        """Returns the names of the files, each of which begins with `prefix`."""
        frames = {"log": self.log, "ads": self.ads, "queries": self.queries, "auctions": self.auctions}
        truth = {"examination": CURVES, "settings": asdict(self.settings)}
        return write_files(folder, frames, CONFIG.format(prefix=prefix), truth, prefix)


class _OldRanker:
    """Knows each ad's raw CTR, position bias and all, and a little of how its title fits the query."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._views, self._clicks = np.zeros((2, len(shop.ads.bid)))

    def pctr(self, visits: Visits) -> Floats:
        ctr = (self._clicks[visits.ads] + _PRIOR_VIEWS * _PRIOR_CTR) / (self._views[visits.ads] + _PRIOR_VIEWS)
        noise = self._shop.random.normal(0, _RANKER_NOISE, ctr.shape)
        return np.asarray((ctr * np.exp(self._shop.word_overlap(visits) - 0.3 + noise)).clip(1e-4, 0.9).round(4))

    def learn(self, ads: Ints, clicks: Ints) -> None:
        np.add.at(self._views, ads, 1)
        np.add.at(self._clicks, ads, clicks)


def simulate_shop(settings: ShopSettings) -> SimulatedShop:
    """The ranker, the histories and the drift move on once an hour."""
    settings.check()
    shop = Shop(settings)
    ranker, random = _OldRanker(shop), shop.random
    unlogged = settings.pages * _UNLOGGED_DAYS // settings.days
    for days in _by_hour(random.uniform(-_UNLOGGED_DAYS, 0, unlogged), shop):
        _show(shop, ranker, shop.visits(days), settings.random_share)
    logged = _by_hour(random.uniform(0, settings.days, settings.pages), shop)
    visits, shown = _joined(_show(shop, ranker, shop.visits(days), settings.random_share) for days in logged)
    later = _by_hour(settings.days + random.uniform(0, _TRUTH_DAYS, _TRUTH_AUCTIONS), shop)
    later_visits, truth = _joined(_truth(shop, ranker, shop.visits(days), settings.days) for days in later)
    log = _rows(shop, visits, shown, first_request=0).filter("shown").drop("shown")
    auctions = _rows(shop, later_visits, truth, first_request=settings.pages)
    return SimulatedShop(settings, _with_orders(log, shop, settings), shop.ads.table, shop.queries.table, auctions)


def _by_hour(days: Floats, shop: Shop) -> Iterator[Floats]:
    """These times in order, an hour's at a time, while the shop drifts."""
    days = np.sort(days)
    hours = np.floor(days * 24)
    starts = np.flatnonzero(np.diff(hours, prepend=-np.inf))
    for hour, passed in zip(np.split(days, starts)[1:], np.diff(hours[starts], prepend=hours[:1] - 1), strict=True):
        shop.drift(passed / 24)
        yield hour


def _show(shop: Shop, ranker: _OldRanker, visits: Visits, random_share: float) -> _Pages:
    """Fill the pages, let the users click, and let the ranker and the histories take note."""
    pctr, randomized = ranker.pctr(visits), shop.random.random(len(visits.day)) < random_share
    slots = (-pctr * shop.ads.bid[visits.ads]).argsort(1)[:, :_SLOTS]
    slots[randomized] = np.arange(_SLOTS)
    visits = visits._replace(ads=np.take_along_axis(visits.ads, slots, 1))
    examination = _EXAMINATION[visits.placement]
    shown, clicked = examination > 0, shop.random.random(slots.shape) < shop.true_ctr(visits) * examination
    ranker.learn(visits.ads[shown], clicked[shown].astype(int))
    shop.remember(visits.user[clicked.nonzero()[0]], visits.ads[clicked])
    columns: Arrays = {
        "old_pctr": np.take_along_axis(pctr, slots, 1).astype(np.float32),
        "position": np.broadcast_to(np.arange(1, _SLOTS + 1, dtype=np.int8), slots.shape),
        "randomized": np.broadcast_to(randomized[:, None], slots.shape).astype(np.int8),
        "click": clicked.astype(np.int8),
        "shown": shown,
        "ordered": clicked & (shop.random.random(slots.shape) < shop.true_cvr(visits)),
        "price": shop.ads.price[visits.ads],
    }
    return visits, columns


def _truth(shop: Shop, ranker: _OldRanker, visits: Visits, days: int) -> _Pages:
    return visits, {
        "old_pctr": ranker.pctr(visits).astype(np.float32),
        "true_ctr": shop.true_ctr(visits),
        "true_cvr": shop.true_cvr(visits),
        "true_value": shop.ads.price[visits.ads] / (1 - _MORE_THAN_ONE),
        "new_ad": shop.ads.first_day[visits.ads] >= days - 1,
    }


def _joined(hours: Iterable[_Pages]) -> _Pages:
    visits, columns = zip(*hours, strict=True)
    return (
        Visits._make(map(np.concatenate, zip(*visits, strict=True))),
        {name: np.concatenate([hour[name] for hour in columns]) for name in columns[0]},
    )


def _rows(shop: Shop, visits: Visits, columns: Arrays, first_request: int) -> pl.DataFrame:
    """One row for each ad of each page."""
    count, width = visits.ads.shape
    brands = pl.element().filter(pl.element() != NO_BRAND).cast(pl.String)
    time = pl.Series(_START + (visits.day * _DAY_MS).astype("timedelta64[ms]"))
    pages = pl.select(
        time=time,
        hour=time.dt.hour(),
        request_id=pl.Series(first_request + np.arange(count)),
        user_id=named("u", visits.user),
        placement=pl.Series(list(PLACEMENTS)).gather(visits.placement),
        device=pl.Series(list(DEVICES)).gather(visits.device),
        query_id=named("q", visits.query),
        brands_clicked=pl.Series(visits.history).arr.to_list().list.eval("b" + brands),
    )
    ads = visits.ads.ravel()
    return pages[np.arange(count).repeat(width)].with_columns(
        ad_id=named("ad", ads), bid=shop.ads.bid[ads], **{name: values.ravel() for name, values in columns.items()}
    )


def _with_orders(log: pl.DataFrame, shop: Shop, settings: ShopSettings) -> pl.DataFrame:
    """An order's delay is log-normal, and longer for dearer things. One that comes after the log's end is not in it."""
    price = log["price"].to_numpy()
    hours = settings.delay_hours * (price / np.median(shop.ads.price)) ** 0.5 * shop.random.lognormal(0, 1.2, len(log))
    arrival = pl.col("time") + pl.Series((hours * _DAY_MS / 24).astype("timedelta64[ms]"))
    arrived = pl.col("ordered") & arrival.lt((_START + np.timedelta64(settings.days, "D")).item())
    items = shop.random.geometric(1 - _MORE_THAN_ONE, len(log))
    return log.with_columns(
        conversion=arrived.cast(pl.Int8),
        conversion_time=pl.when(arrived).then(arrival),
        order_value=pl.when(arrived).then(pl.Series((price * items).round(2))),
    ).drop("ordered", "price")
