"""The kinds of feature. Each module here is one: it is named for its kind, and defines `KIND`."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from topslot.features.parsed import Form, Parsed

if TYPE_CHECKING:
    from topslot.features.schema import Feature


@dataclass(frozen=True)
class FeatureKind:
    """How the service reads one kind of feature."""

    form: Form
    json_type: Callable[[Feature], Any]
    """The type of one value in a request, for msgspec."""
    parse: Callable[[Sequence[Feature], Sequence[Any]], list[Parsed]]
    """Takes all of a model's features of this kind and a column for each, so that their fixed costs are shared."""
    tokens: Callable[[Any], int] | None = None
    """For a bag: about how many tokens a column holds, found without parsing it. A request may have only so many."""


@cache
def kinds() -> dict[str, FeatureKind]:
    return {module.name: import_module(f"{__name__}.{module.name}").KIND for module in pkgutil.iter_modules(__path__)}
