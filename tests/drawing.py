"""Logs and configs drawn at random, so that tests do not all share a few shapes."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

from topslot_training.data.sizes import Sizes
from topslot_training.methods.click.table import METHODS
from topslot_training.methods.conversion.table import CONVERSION_METHODS

KINDS = ("categorical", "numeric", "lists", "text", "vectors")
# Each kind's feature on either side. Some have names that training also uses for columns of its own.
OF_QUERY = {"categorical": "weight", "numeric": "draw", "lists": "seen ads", "text": "検索", "vectors": "q.vec"}
OF_AD = {"categorical": "label", "numeric": "time", "lists": "tags", "text": "title", "vectors": "request"}
_WORDS = ["Red", "blue", "oak", "desk,", "LAMP", "chair", "naïve", "台灯", "ランプ", "42"]


@dataclass(frozen=True)
class Drawn:
    log: pl.DataFrame
    """Without the columns that the tables hold."""
    whole: pl.DataFrame
    """The same rows, with every feature."""
    config: dict
    options: dict
    """For `train`."""


def draw(seed):
    random = np.random.default_rng(seed)

    def maybe(probability=0.5):
        return random.random() < probability

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    queries = _things(random, "query_id", OF_QUERY, one_of(5, 60), one_of(1, 4, 9))
    ads = _things(random, "ad_id", OF_AD, one_of(8, 150), one_of(4, 7))
    whole = _log(random, queries, ads, pages=one_of(150, 600, 1500), slots=one_of(1, 2, 5))

    parts = {"position": "slot", "request": "page", "time": "at", "ad": "ad_id", "query": "query_id"}
    columns = {"click": "clicked"} | {part: name for part, name in parts.items() if maybe(0.65)}
    optional = {"randomized": "explored", "segment": "device", one_of("weight", "impressions"): "views"}
    columns |= {part: name for part, name in optional.items() if maybe(0.3)}
    options = {"method": one_of("adversarial", *METHODS), "seed": seed}
    if outcome := one_of(None, None, "conversion", "conversion", "grade"):
        columns |= {outcome: outcome} | ({"propensity": "propensity"} if maybe(0.2) else {})
        options["conversion_method"] = one_of(
            None, *(m for m in CONVERSION_METHODS if m != "esmm" or outcome != "grade")
        )
    if outcome == "conversion":
        columns |= {"conversion_time": "ordered_at"} if "time" in columns and maybe() else {}
        columns |= {"value": "spent"} if maybe() else {}

    features, tables = {kind: [] for kind in (*KINDS, "context")}, {}
    for things, key, names in ((queries, "query_id", OF_QUERY), (ads, "ad_id", OF_AD)):
        chosen = {kind: [name] for kind, name in names.items() if maybe(0.4)}
        if chosen and maybe(0.4):
            tables[key] = {"path": things, "key": key}
        if key in tables or maybe(0.6):
            chosen["categorical"] = [*chosen.get("categorical", []), key]
        for kind, own in chosen.items():
            features[kind] += own
        if key == "query_id" and maybe(0.8):
            features["context"] += [name for own in chosen.values() for name in own]
    if "segment" in columns or not any(features.values()):
        features["categorical"].append("device")
        features["context"].append("device")
    features |= {"max_ids": 20} if maybe(0.15) else {}

    training = {"epochs": one_of(None, 1, 2), "bypass": one_of("held", "held", "free")}
    training |= {"adversarial_weight": 0.2} if maybe(0.2) else {}
    if maybe(0.4):
        options["sizes"] = Sizes(*(int(len(whole) * share) for share in (0.3, 0.12, 0.4, 0.5, 0.2)))
    config = {"columns": columns, "features": features, "tables": tables, "training": training}
    supplied = [name for table in tables.values() for name in table["path"].columns[1:]]
    return Drawn(whole.drop(supplied), whole, config, options)


def _things(random, key, names, count, width):
    """Ads or queries, with a feature of each kind. Some features have gaps."""
    things = pl.DataFrame(
        {
            key: [f"{key[0]}{i}" for i in range(count)],
            names["categorical"]: random.integers(6, size=count),
            names["numeric"]: random.lognormal(0, 3, count),
            names["lists"]: [[f"a{i}" for i in random.integers(8, size=1 + n % 4)] for n in range(count)],
            names["text"]: [" ".join(random.choice(_WORDS, 1 + n % 3)) for n in range(count)],
            names["vectors"]: random.normal(size=(count, width)).round(3).tolist(),
        }
    )
    gappy = [name for name in names.values() if random.random() < 0.3]
    return things.with_columns(pl.when(pl.int_range(count) % 4 > 0).then(name) for name in gappy)


def _distinct(random, ads, pages, slots):
    return random.random((pages, ads)).argsort(1)[:, :slots].ravel()


def _log(random, queries, ads, pages, slots):
    page, slot = np.arange(pages).repeat(slots), np.tile(np.arange(1, slots + 1), pages)
    query, ad = random.integers(len(queries), size=pages)[page], _distinct(random, len(ads), pages, slots)
    rows = queries[query].hstack(ads[ad])
    seen = rows.select(pl.col(OF_QUERY["lists"]).list.contains(pl.col("ad_id")).fill_null(False)).to_series().to_numpy()
    clicked = random.random(len(page)) < expit(-1 + random.normal(0, 0.7, len(ads))[ad] + 1.5 * seen) / slot**0.7
    ordered, at = clicked & (random.random(len(page)) < 0.4), 1_700_000_000 + page * (400_000 // pages)
    return rows.with_columns(
        page=page,
        slot=slot,
        at=at,
        device=pl.Series(["phone", "desk"]).gather(page % 2),
        explored=page % 7 == 0,
        views=random.integers(1, 4, len(page)),
        clicked=clicked * 1,
        conversion=ordered * 1,
        ordered_at=pl.when(pl.Series(ordered)).then(pl.Series(at + random.integers(60, 20_000, len(page)))),
        spent=pl.when(pl.Series(ordered)).then(pl.Series(random.lognormal(3, 1, len(page)))),
        grade=pl.when(pl.Series(clicked)).then(pl.Series(random.integers(1, 6, len(page)))),
        propensity=random.uniform(0.1, 0.6, len(page)),
    )
