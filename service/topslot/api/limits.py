"""How large a request may be. Each check is far quicker than the work that it guards."""

from collections.abc import Iterable, Iterator, Sequence

from topslot.errors import RequestError
from topslot.features.encoder import Columns, has_values
from topslot.features.kinds import kinds
from topslot.features.schema import Feature
from topslot.settings import Settings

_MOST_INPUTS = 4096
_VALUES_A_CANDIDATE = 100  # room for its id, bid and features of one value, beside its tokens and floats


def _most_values(settings: Settings) -> int:
    return settings.max_tokens + settings.max_floats + _VALUES_A_CANDIDATE * settings.max_candidates


def _check(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise RequestError(f"the request has {count:,} {what}, and the limit is {limit:,}")


def check_json_size(body: bytes, settings: Settings) -> None:
    """Before it is parsed, since Python's objects take many times the room of their text."""
    if len(body) > (limit := _most_values(settings)):
        _check(body.count(b","), "values", limit)


def check_shapes(shapes: Sequence[Sequence[int]], settings: Settings) -> None:
    """The same for tensors, before they are decoded."""
    _check(len(shapes), "inputs", _MOST_INPUTS)
    values = longest = 0
    for shape in shapes:
        rows, width = (*shape, 1, 1)[:2]
        if len(shape) > 2 or rows < 0 or width < 0:
            raise RequestError(f"an input has the shape {list(shape[:8])}, where it should be [N] or [N, width]")
        values, longest = values + (rows or 1) * (width or 1), rows if rows > longest else longest
    _check(longest, "candidates", settings.max_candidates)
    _check(values, "values", _most_values(settings))


def _tokens(columns: Columns, features: Iterable[Feature]) -> Iterator[tuple[int, int]]:
    """For each bag that the request brings: its tokens and its rows."""
    for f in features:
        if (count := kinds()[f.kind].tokens) and f.name in columns:
            yield count(columns[f.name]), len(columns[f.name])


def check_columns(columns: Columns, features: Sequence[Feature], settings: Settings) -> None:
    """The tokens and floats that scoring would parse, a context's copies among them."""
    _check(sum(tokens for tokens, _ in _tokens(columns, features)), "tokens", settings.max_tokens)
    floats = sum(f.width * len(columns[f.name]) for f in features if f.width and has_values(columns.get(f.name, ())))
    _check(floats, "floats", settings.max_floats)


def check_explainable(
    columns: Columns, size: int, features: Iterable[Feature], copies: int, settings: Settings
) -> None:
    """To explain a candidate, `copies` rows are scored, and about half of them hold each of its values."""
    _check(size, "candidates to explain", settings.max_explained)
    tokens = sum(tokens * size // rows for tokens, rows in _tokens(columns, features))
    _check(tokens, "tokens to explain, counting the context's for each candidate", 2 * settings.max_tokens // copies)
