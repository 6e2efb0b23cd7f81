"""What a model knows about its features. Training fits it; the encoder applies it."""

from typing import Literal

from topslot.types import Record

Kind = Literal["categorical", "numeric", "list"]


class Scaling(Record):
    """x becomes asinh((clip(x, low, high) - centre) / width), then is standardised."""

    low: float
    high: float
    centre: float
    width: float
    mean: float
    deviation: float


class Feature(Record):
    name: str
    kind: Kind
    context: bool = False
    """All candidates of a request usually share it."""
    optional: bool = False
    """Training saw it missing, so a request may leave it out."""
    scaling: Scaling | None = None


class Schema(Record):
    features: list[Feature]
    pair: tuple[str, str] | None = None
    """The query and ad features, whose combination is an id of its own."""
    respell: bool = False
    """The log was a CSV with values such as `7.0` or `True`, so requests' text is read by the same rules."""
    embedded: int = 0
    """Rows below this have an embedding of their own. Then come one fallback row a field, then rare ids."""

    def select(self, kind: Kind, context: bool | None = None) -> list[Feature]:
        """The features of a kind, the context's first."""
        sides = (True, False) if context is None else (context,)
        return [f for side in sides for f in self.features if f.kind == kind and f.context == side]

    @property
    def fields(self) -> list[str]:
        """Everything that has a vocabulary."""
        pair = [" x ".join(self.pair)] if self.pair else []
        return [f.name for f in self.select("list") + self.select("categorical")] + pair

    def id_width(self, context: bool) -> int:
        """The columns of one side's matrix of ids. The pair is the candidate side's last."""
        return len(self.select("categorical", context)) + (self.pair is not None and not context)
