"""What a command says while it works. All of it goes to stderr, and only from the leading rank."""

import os
import sys
from typing import Any

from tqdm import tqdm


def leads() -> bool:
    """Whether this is the only process, or rank 0."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if leads():
        tqdm.write(message, sys.stderr)


def bar(title: str, total: int | None = None) -> Any:
    """A progress bar in rows. Off a terminal it redraws seldom, to keep logs short."""
    interval = 0.1 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        unit=" rows",
        unit_scale=True,
        leave=False,
        disable=not leads(),
        mininterval=interval,
        maxinterval=10 * interval,
        delay=0 if sys.stderr.isatty() else interval,
    )
