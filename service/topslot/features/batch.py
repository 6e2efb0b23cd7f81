"""The graph's inputs for several requests that were encoded at once, each with its context as one row."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from topslot.features.encoder import list_names
from topslot.features.schema import Schema
from topslot.types import Arrays


class BatchLayout:
    """Knows which of the graph's inputs belong to the context."""

    def __init__(self, schema: Schema) -> None:
        self._bags = [(list_names(index), field.context) for index, field in enumerate(schema.fields) if field.bag]

    def apart(self, inputs: Arrays, counts: list[int]) -> Iterator[Arrays]:
        """For a call each. `counts` says how many candidates each request has."""
        bounds = {True: list(range(len(counts) + 1)), False: [0, *accumulate(counts)]}
        matrices = [(name, name.startswith("context_")) for name in inputs if not name.startswith("list")]
        token_bounds = [inputs[owners].searchsorted(bounds[side]).tolist() for (_, owners, _), side in self._bags]
        for request, (start, stop) in enumerate(pairwise(bounds[False])):
            rows = {True: slice(request, request + 1), False: slice(start, stop)}
            found = {name: inputs[name][rows[side]] for name, side in matrices}
            for ((tokens, owners, sizes), side), ends in zip(self._bags, token_bounds, strict=True):
                own = slice(ends[request], ends[request + 1])
                found[tokens], found[sizes] = inputs[tokens][own], inputs[sizes][rows[side]]
                found[owners] = inputs[owners][own] - rows[side].start
            yield found
