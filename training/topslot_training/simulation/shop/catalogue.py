"""What a shop sells and what is searched for, with the hidden traits that decide clicks and orders."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from topslot.types import Floats, Ints
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop.words import ATTRIBUTES, PRODUCTS, SLOGANS, made_up

BRANDS = 240
NO_WORD = -1
_BRANDS_IN_CATEGORY = BRANDS // len(PRODUCTS)
_NOUNS = [noun for nouns in PRODUCTS.values() for noun in nouns.split()]
_NOUNS_IN_CATEGORY = len(_NOUNS) // len(PRODUCTS)
_LINES_IN_CATEGORY = 150
_STYLES = 8  # the dimensions of meaning behind both vectors, whatever their widths
_VECTOR_NOISE = 0.3
_MEAN_LIFE_DAYS = 4
_EVERGREEN_SHARE = 0.05


@dataclass(frozen=True)
class Ads:
    """Arrays of one entry for each ad. Effects are in logits, and times in days from the start of the log."""

    table: pl.DataFrame
    """What the shop knows of them."""
    category: Ints
    brand: Ints
    words: Ints
    """[ad, word] of the title."""
    style: Floats
    """[ad, style]: the meaning that `ad_vector` encodes."""
    price: Floats
    bid: Floats
    first_day: Floats
    last_day: Floats
    click_effect: Floats
    order_effect: Floats


@dataclass(frozen=True)
class Queries:
    """Arrays of one entry for each query, the most popular first."""

    table: pl.DataFrame
    category: Ints
    words: Ints
    """[query, word], with `NO_WORD` where a query is shorter."""
    style: Floats
    click_effect: Floats


def draw_ranks(random: np.random.Generator, count: int, size: int | tuple[int, ...]) -> Ints:
    """Draws from 0 to `count` - 1 under Zipf's law: a few are common and most are rare."""
    weights = 1 / np.arange(3, count + 3)
    return random.choice(count, size, p=weights / weights.sum())


def named(prefix: str, numbers: Ints) -> pl.Series:
    """Ids such as `ad7`."""
    return prefix + pl.Series(numbers).cast(pl.String)


class Catalogue:
    """Draws a shop's ads and queries. Their numbers grow with the log, so that most stay rare at any size."""

    def __init__(self, settings: ShopSettings, random: np.random.Generator) -> None:
        self._settings, self._random = settings, random
        lines = random.choice(made_up(), _LINES_IN_CATEGORY * len(PRODUCTS), replace=False).tolist()
        self._words = pl.Series([*_NOUNS, *ATTRIBUTES, *SLOGANS, *lines])
        self._category_style = random.normal(0, 0.5, (len(PRODUCTS), _STYLES))
        # Vectors of one width come from one encoder, so their dot product means something. Others share no axes.
        widths = sorted({settings.ad_width, settings.query_width})
        self._encoders = {width: self._encoder(width) for width in widths}
        self.ads = self._ads(max(40 * (settings.days + _MEAN_LIFE_DAYS), settings.pages // 10))
        self.queries = self._queries(max(100, settings.pages // 8))

    def _ads(self, count: int) -> Ads:
        random = self._random
        category = random.integers(len(PRODUCTS), size=count)
        brand = category * _BRANDS_IN_CATEGORY + draw_ranks(random, _BRANDS_IN_CATEGORY, count)
        slogan = len(_NOUNS) + len(ATTRIBUTES) + random.integers(len(SLOGANS), size=count)
        words = np.column_stack([self._line(category), *self._attributes(count), self._noun(category), slogan])
        dearness = random.normal(0, 0.5, count)  # the log of the price over its category's
        price = np.exp(random.normal(3.5, 0.6, len(PRODUCTS))[category] + dearness).round(2)

        def effect(ids: Ints, deviation: float) -> Floats:
            return random.normal(0, deviation, int(ids.max()) + 1).take(ids)

        ad = np.arange(count)
        click_effect = effect(ad, 0.3) + effect(brand, 0.25) + effect(words, 0.15).sum(1) - 0.4 * dearness
        order_effect = effect(ad, 0.25) + effect(brand, 0.3) + effect(category, 0.3) - 0.5 * dearness
        first_day = np.sort(random.uniform(-2 * _MEAN_LIFE_DAYS, self._settings.days + 0.25, count))
        life = random.gamma(2, _MEAN_LIFE_DAYS / 2, count)
        life[random.random(count) < _EVERGREEN_SHARE] = np.inf
        style = self._style(category)
        *name, slogans = (self._words.gather(column) for column in words.T)
        table = pl.select(
            ad_id=named("ad", ad),
            brand=named("b", brand),
            category=pl.Series(list(PRODUCTS)).gather(category),
            price=pl.Series(price),
            ad_vector=self._vectors(style, self._settings.ad_width),
            title=pl.format(
                "{} - {}!", pl.concat_str(name, separator=" ").str.to_titlecase(), slogans.str.to_uppercase()
            ),
        )
        bid = np.maximum(0.05, random.lognormal(0, 0.4, count)).round(2)
        return Ads(
            table, category, brand, words, style, price, bid, first_day, first_day + life, click_effect, order_effect
        )

    def _queries(self, count: int) -> Queries:
        random = self._random
        category = random.integers(len(PRODUCTS), size=count)
        words = np.column_stack([self._line(category), *self._attributes(count), self._noun(category)])
        words[random.random(words.shape) > np.array([0.3, 0.6, 0.2, 1])] = NO_WORD
        style = self._style(category)
        spelled = (self._words.gather(pl.Series(column).replace(NO_WORD, None)) for column in words.T)
        table = pl.select(
            query_id=named("q", np.arange(count)),
            query=pl.concat_str(spelled, separator=" ", ignore_nulls=True),
            query_vector=self._vectors(style, self._settings.query_width),
        )
        return Queries(table, category, words, style, random.normal(0, 0.25, count))

    def _noun(self, category: Ints) -> Ints:
        return category * _NOUNS_IN_CATEGORY + draw_ranks(self._random, _NOUNS_IN_CATEGORY, len(category))

    def _attributes(self, count: int) -> tuple[Ints, Ints]:
        """Two that differ."""
        first = draw_ranks(self._random, len(ATTRIBUTES), count)
        second = (first + self._random.integers(1, len(ATTRIBUTES), count)) % len(ATTRIBUTES)
        return len(_NOUNS) + first, len(_NOUNS) + second

    def _line(self, category: Ints) -> Ints:
        start = len(_NOUNS) + len(ATTRIBUTES) + len(SLOGANS)
        return start + category * _LINES_IN_CATEGORY + draw_ranks(self._random, _LINES_IN_CATEGORY, len(category))

    def _style(self, category: Ints) -> Floats:
        own = self._random.normal(0, 0.85, (len(category), _STYLES))
        return np.asarray(self._category_style[category] + own)

    def _encoder(self, width: int) -> Floats:
        """[style, width]: a random rotation, scaled so that a vector's entries are about 1 in size."""
        rotation = np.linalg.qr(self._random.normal(size=(max(width, _STYLES), _STYLES))).Q
        return np.asarray(rotation[:width].T * np.sqrt(len(rotation) / _STYLES))

    def _vectors(self, style: Floats, width: int) -> pl.Series:
        noise = self._random.normal(0, _VECTOR_NOISE, (len(style), width))
        return pl.Series((style @ self._encoders[width] + noise).round(2).astype(np.float32)).arr.to_list()
