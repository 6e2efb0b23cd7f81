"""What a model knows about its features. Training fits it; the encoder applies it."""

from typing import Literal, NamedTuple

from pydantic import field_validator

from topslot.features.kinds import kinds
from topslot.features.parsed import Form
from topslot.types import Record

SIDES = {"context": True, "candidate": False}
OVERLAPS = ("any", "log count", "share of the first", "share of the second", "near the start", "near the end")
"""The numbers that describe how two bags, or a bag and an id, match."""
SIMILARITIES = ("cosine", "dot product")
"""The same for two vectors of one width."""


class Scaling(Record):
    """x becomes asinh((clip(x, low, high) - centre) / width), then is standardised."""

    low: float
    high: float
    centre: float
    width: float
    mean: float
    deviation: float


class Feature(Record):
    """One of the user's columns."""

    name: str
    kind: str
    context: bool = False
    """All candidates of a request usually share it."""
    optional: bool = False
    """Training saw it missing, or a table can supply it, so a request may leave it out."""
    respell: bool = False
    """Its column was in a CSV with values such as `7.0` or `True`, so requests' text is read by the same rules."""
    scaling: Scaling | None = None
    width: int | None = None
    """How many numbers a vector has."""
    components: int | None = None
    """How many principal components of a vector the model sees."""

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in kinds():
            raise ValueError(f"this topslot has no kind of feature `{kind}`: upgrade it")
        return kind

    @property
    def form(self) -> Form:
        return kinds()[self.kind].form


class TableSchema(Record):
    """A table that a version stores: the feature that is its key, and those that it supplies."""

    name: str
    key: str
    features: list[str]
    extras: list[str] = []
    """Columns of ids that it keeps although the model does not read them."""

    @property
    def columns(self) -> list[str]:
        return self.features + self.extras


class Field(NamedTuple):
    """Something whose values have rows in the vocabulary: an id, a bag's tokens, or a combination of ids."""

    features: tuple[str, ...]
    context: bool
    bag: bool = False
    pair: bool = False
    """It is one of `Schema.pairs`, so it has effects but no embeddings."""

    @property
    def name(self) -> str:
        return " x ".join(self.features)


class Number(NamedTuple):
    """A column of one side's matrix of numbers, and the features that it comes from."""

    features: tuple[str, ...]
    context: bool
    role: Literal["value", "missing", "component", "match"]


class Schema(Record):
    """The features, what training found between them, and so the layout of the graph's inputs."""

    features: list[Feature]
    pairs: list[tuple[str, ...]] = []
    """Features whose combination is an id of its own. A number counts by its bin, or by its value if it is alone."""
    bins: dict[str, list[float]] = {}
    """For each number that is combined with other features, the upper ends of all its bins but the last."""
    matches: list[tuple[str, str]] = []
    """Features that are compared: a bag with a bag or an id, or a vector with a vector."""
    tables: list[TableSchema] = []
    embedded: int = 0
    """Rows below this have an embedding of their own. Then come one fallback row a field, then rare ids."""

    def select(self, kind: str) -> list[Feature]:
        return [f for f in self.features if f.kind == kind]

    def of_form(self, form: Form, context: bool) -> list[Feature]:
        return [f for f in self.features if f.form == form and f.context == context]

    def feature(self, name: str) -> Feature:
        return next(f for f in self.features if f.name == name)

    def newly_required(self, earlier: Schema) -> list[str]:
        """The features that a request must send, and that one for the `earlier` schema need not."""
        required = {f.name for f in earlier.features if not f.optional}
        return [f.name for f in self.features if not (f.optional or f.name in required)]

    def is_context(self, names: tuple[str, ...]) -> bool:
        return all(self.feature(name).context for name in names)

    @property
    def candidate_tables(self) -> list[TableSchema]:
        """Those whose key each candidate has its own of."""
        return [table for table in self.tables if not self.feature(table.key).context]

    @property
    def fields(self) -> list[Field]:
        """The bags, then the columns of `context_ids`, then those of `candidate_ids`."""
        found = [Field((f.name,), side, bag=True) for side in SIDES.values() for f in self.of_form("bag", side)]
        for side in SIDES.values():
            found += [Field((f.name,), side) for f in self.of_form("id", side)]
            found += [Field(pair, side, pair=True) for pair in self.pairs if self.is_context(pair) == side]
        return found

    @property
    def numbers(self) -> list[Number]:
        """The columns of `context_numbers`, then those of `candidate_numbers`."""
        found = []
        for side in SIDES.values():
            numeric = self.of_form("number", side)
            found += [Number((f.name,), side, "value") for f in numeric]
            found += [Number((f.name,), side, "missing") for f in numeric if f.optional]
            for f in self.of_form("vector", side):
                found += [Number((f.name,), side, "component")] * (f.components or 0)
                found.append(Number((f.name,), side, "missing"))
            for match in self.matches:
                found += [Number(match, side, "match")] * self.match_width(match) * (self.is_context(match) == side)
        return found

    def match_width(self, match: tuple[str, str]) -> int:
        """Vectors of different widths have no numbers here: the model compares their components."""
        first, second = map(self.feature, match)
        return len(OVERLAPS) if first.form != "vector" else len(SIMILARITIES) * (first.width == second.width)
