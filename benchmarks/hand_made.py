"""The features that an engineer would make by hand from a shop's files, for tools that cannot read raw columns."""

import polars as pl

IDS = ["placement", "device", "brand", "category", "position"]
COUNTED = {name: [name] for name in ("ad_id", "brand", "category", "query_id", "user_id")} | {
    "pair": ["query_id", "ad_id"]
}
NUMBERS = ["hour", "log_price", "relative_price", "overlap", "overlap_share", "dot", "in_history", "age", "words"]
NUMBERS += [f"{name}_{kind}" for name in COUNTED for kind in ("ratio", "expected")]
FOR_TREES = {"categorical": IDS, "numeric": NUMBERS}
FOR_NETS = {"categorical": [*IDS, "ad_id", "query_id"], "numeric": NUMBERS}
FOR_WABBIT = {
    "categorical": [*IDS, "ad_id", "query_id", "user_id"],
    "numeric": NUMBERS,
    "namespaces": {"t": "title_words", "u": "query_components", "v": "ad_components"},
    "crosses": ["uv"],
}
_PRIOR_CLICKS = 5


def _past(rows, keys):
    """Each row's clicks over expected clicks, and those expected clicks, from the hours before its own."""
    hourly = rows.group_by(*keys, "period").agg(pl.col("click", "expected").sum()).sort("period")
    before = (pl.col("click", "expected").cum_sum() - pl.col("click", "expected")).over(keys)
    hourly = hourly.with_columns(before).select(
        *keys,
        "period",
        ratio=((pl.col("click") + _PRIOR_CLICKS) / (pl.col("expected") + _PRIOR_CLICKS)).log(),
        seen=pl.col("expected").clip(0).log1p(),
    )
    return rows.join(hourly, on=[*keys, "period"], how="left", maintain_order="left")


def _components(rows, column):
    width = len(rows[column][0])
    return pl.concat_str(
        [pl.lit(f"{i}:") + pl.col(column).list.get(i).round(3).cast(pl.String) for i in range(width)], separator=" "
    )


def hand_made(log, auctions, ads, queries):
    """The log and the later auctions, each with the features. The auctions are at position 1."""
    log = log.with_columns(expected=pl.col("click").mean().over("placement", "position"))
    later = auctions.with_columns(position=1, click=0, expected=0.0)
    ads = ads.with_columns(log_price=pl.col("price").log())
    ads = ads.with_columns(relative_price=pl.col("log_price") - pl.col("log_price").mean().over("category"))
    rows = pl.concat([log, later], how="diagonal_relaxed")
    for table, key in ((ads, "ad_id"), (queries, "query_id")):
        rows = rows.join(table, on=key, how="left", maintain_order="left")
    query, title = (pl.col(name).str.to_lowercase().str.extract_all(r"\w+") for name in ("query", "title"))
    overlap = query.list.set_intersection(title).list.len()
    one_width = len(ads["ad_vector"][0]) == len(queries["query_vector"][0])
    rows = rows.with_row_index("row").with_columns(
        period=pl.col("time").dt.truncate("1h"),
        overlap=overlap,
        overlap_share=overlap / query.list.len(),
        dot=(pl.col("ad_vector") * pl.col("query_vector")).list.sum()
        if one_width
        else pl.col("query_vector").list.first(),
        in_history=pl.col("brands_clicked").list.contains(pl.col("brand")).fill_null(False).cast(pl.Int8),
        age=(pl.col("time") - pl.col("time").min().over("ad_id")).dt.total_hours().log1p(),
        word=title,
        title_words=title.list.join(" "),
        query_components=_components(rows, "query_vector"),
        ad_components=_components(rows, "ad_vector"),
    )
    for name, keys in COUNTED.items():
        rows = _past(rows, keys).rename({"ratio": f"{name}_ratio", "seen": f"{name}_expected"})
    by_word = _past(rows.select("row", "period", "click", "expected", "word").explode("word"), ["word"])
    rows = rows.with_columns(words=by_word.group_by("row", maintain_order=True).agg(pl.col("ratio").mean())["ratio"])
    return rows[: len(log)], rows[len(log) :]
