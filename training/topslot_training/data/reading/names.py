"""Columns' names, compared without regard to case or punctuation."""

import re
from collections.abc import Iterable


def plain_name(name: str) -> str:
    """`AdID`, `Ad id` and `ad-id` are all `ad_id`."""
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def named_like(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, plain_name(name))]
