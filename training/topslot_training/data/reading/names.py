"""Columns' names, compared without regard to case or punctuation."""

import re
from collections.abc import Iterable

WHEN = r"(time|time_?stamp|date_?time|ts|at|date)(_ms|_s|_utc)?"
ORDER = "(conversion|converted|conv|order|ordered|purchase|purchased|sale|install|booking)"
VALUE = ["value", f"({ORDER}_|total_|basket_|cart_)?(value|revenue|amount|(sub)?total|gmv)(_[a-z]{{3}})?"]
"""What an order was worth, the surer pattern first."""


def plain_name(name: str) -> str:
    """`AdID`, `Ad id` and `ad-id` are all `ad_id`."""
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def named_like(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, plain_name(name))]
