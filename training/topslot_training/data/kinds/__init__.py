"""How each kind of feature is read from a file. A module here has the name of its twin in `topslot.features.kinds`."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module

import polars as pl

from topslot_training.data.reading.cells import BatchReader


@dataclass(frozen=True)
class ColumnKind:
    """The two steps from a file's cells to a column of parsed values."""

    cells: Callable[[BatchReader, str], pl.Series]
    """The values as a request would send them."""
    parse: Callable[[pl.Series], pl.Series]
    """Those values in their form's type (`parsed.TYPES`), exactly as the service parses them."""


@cache
def column_kinds() -> dict[str, ColumnKind]:
    return {module.name: import_module(f"{__name__}.{module.name}").KIND for module in pkgutil.iter_modules(__path__)}
