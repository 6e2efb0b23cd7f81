"""Ways to spoil the last day of a simulated market's log. Each takes that day's rows and returns what arrives."""

from datetime import timedelta

import numpy as np
import polars as pl

click, conversion, position, time = map(pl.col, ("click", "conversion", "position", "time"))


def chance(rows, share):
    return pl.lit(pl.Series(np.random.default_rng(7).random(len(rows)) < share))


def lose_clicks(rows, where):
    return rows.with_columns(pl.when(where).then(0).otherwise(c).cast(pl.Int8).name.keep() for c in (click, conversion))


def add_clicks(rows, where):
    return rows.with_columns(click=pl.when(where).then(1).otherwise(click).cast(pl.Int8))


def commonest(rows, column, rank=0):
    return rows[column].value_counts().sort("count", column, descending=True)[column][rank]


def bot_pages(rows, where, count, hours):
    """More pages like those that hold such a row, spread over some hours, and on each the bot clicks that row."""
    random = np.random.default_rng(7)
    visits = pl.DataFrame(
        {
            "request_id": random.choice(rows.filter(where)["request_id"].to_numpy(), count),
            "visit": np.arange(count) + 10**7,
            "seconds": random.integers(hours * 3600, size=count),
        }
    )
    pages = visits.join(rows, on="request_id").with_columns(
        request_id="visit",
        time=rows["time"].min() + pl.duration(seconds="seconds", time_unit="ms"),
        click=where.cast(pl.Int8),
        conversion=pl.lit(0, pl.Int8),
    )
    return pl.concat([rows, pages.select(rows.columns)]).sort("time", "request_id", "position")


def one_ad(rows, rank):
    return pl.col("ad_id") == commonest(rows, "ad_id", rank)


def within_hours(rows, first, last):
    return (time - rows["time"].min()).is_between(timedelta(hours=first), timedelta(hours=last))


def one_row(rows, column, value):
    changed = pl.when(pl.int_range(pl.len()) == len(rows) // 2).then(value).otherwise(column)
    return rows.with_columns(changed.cast(rows.schema[column]).alias(column))


FURTHER = {
    "every click lost": lambda rows: lose_clicks(rows, pl.lit(True)),
    "half of the clicks lost": lambda rows: lose_clicks(rows, chance(rows, 0.5)),
    "clicks lost for eight hours": lambda rows: lose_clicks(rows, within_hours(rows, 9, 17)),
    "the last slot's clicks lost": lambda rows: lose_clicks(rows, position == position.max()),
    "the largest advertiser's clicks lost": lambda rows: lose_clicks(
        rows, pl.col("advertiser") == commonest(rows, "advertiser")
    ),
    "false clicks on 6% of the rows": lambda rows: add_clicks(rows, chance(rows, 0.06)),
    "clicks joined to the wrong rows": lambda rows: rows.with_columns(pl.col("click", "conversion").shuffle(7)),
    "the click column inverted": lambda rows: rows.with_columns(click=1 - click, conversion=conversion * 0),
    "a bot clicks every ad of one keyword": lambda rows: add_clicks(
        rows, pl.col("keyword") == commonest(rows, "keyword", 2)
    ),
    "300 bot clicks on one advertiser, all day long": lambda rows: bot_pages(
        rows, pl.col("advertiser") == commonest(rows, "advertiser", 1), 300, hours=24
    ),
    "30 bot clicks on a rare ad": lambda rows: bot_pages(rows, one_ad(rows, -3), 30, hours=6),
    "a crawler doubles the pages and never clicks": lambda rows: pl.concat(
        [rows, lose_clicks(rows, pl.lit(True)).with_columns(pl.col("request_id") + 10**7)]
    ).sort("time", "request_id", "position"),
    "70% of the rows without a click dropped": lambda rows: rows.filter((click == 1) | chance(rows, 0.3)),
    "positions reversed": lambda rows: rows.with_columns(position=position.max() + 1 - position),
    "positions counted from 0": lambda rows: rows.with_columns(position=position - 1),
    "every position 1": lambda rows: rows.with_columns(position=position * 0 + 1),
    "every page marked as randomised": lambda rows: rows.with_columns(randomized=True),
    "ad ids garbled": lambda rows: rows.with_columns(ad_id=pl.col("ad_id").str.to_uppercase()),
    "ad ids on the wrong rows": lambda rows: rows.with_columns(pl.col("ad_id", "advertiser").shuffle(7)),
    "a rate sent in percent": lambda rows: rows.with_columns(pl.col("hist_ctr") * 100),
    "a number missing": lambda rows: rows.with_columns(text_match=pl.lit(None, pl.Float64)),
    "two numbers swapped": lambda rows: rows.with_columns(text_match="price_gap", price_gap="text_match"),
    "the clock a year ahead": lambda rows: rows.with_columns(time + timedelta(days=365)),
    "one advertiser's clicks all marked converted": lambda rows: rows.with_columns(
        conversion=pl.when(pl.col("advertiser") == commonest(rows, "advertiser")).then(click).otherwise(conversion)
    ),
}

KNOWN = {
    "100 bot clicks on one ad": lambda rows: bot_pages(rows, one_ad(rows, 20), 100, hours=2),
    "90% of conversions lost": lambda rows: rows.with_columns(conversion * chance(rows, 0.1)),
    "nearly every click marked converted": lambda rows: rows.with_columns(conversion=click * chance(rows, 0.97)),
    "one device's clicks lost": lambda rows: lose_clicks(rows, pl.col("device") == "desktop"),
    "one row dated 2062": lambda rows: one_row(rows, "time", time + timedelta(days=36 * 365)),
    "one row with position 0": lambda rows: one_row(rows, "position", 0),
}
