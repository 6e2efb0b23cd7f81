"""A live split: which requests a second version answers."""

from hashlib import blake2b
from typing import Annotated

from msgspec import Meta, Struct

from topslot.errors import ConfigError
from topslot.features.schema import Schema

_HASH_BYTES = 6  # 48 bits stay exact in any JSON reader, and two of a million units rarely collide
UNITS = 1 << 8 * _HASH_BYTES


class Split(Struct, frozen=True):
    """`version` gets a share of the units, and `control`, the current version, gets the rest."""

    control: str
    version: str
    share: Annotated[float, Meta(gt=0, lt=1)]
    by: str | None = None
    """The feature whose values are the units. Without one, each request is a unit."""

    def hash(self, unit: str) -> int:
        """The same in every process and release. It is salted by the two versions, so that each trial draws afresh."""
        salted = f"{self.control}\0{self.version}\0{unit}".encode(errors="surrogatepass")
        return int.from_bytes(blake2b(salted, digest_size=_HASH_BYTES).digest())

    def treats(self, unit_hash: int) -> bool:
        """Whether a unit gets `version`. One that does still does when the share is raised."""
        return unit_hash < self.share * UNITS

    def describe(self) -> str:
        units = f"the values of {self.by}" if self.by else "requests"
        return f"{self.version} gets {100 * self.share:g}% of {units}, and {self.control} the rest"


class Assignment(Split, frozen=True, kw_only=True):
    """The split that was in force for a request, and where the request fell."""

    unit: int
    """The hash of its unit."""
    treated: bool
    """Its arm: true for `version`, false for `control`."""


def unit_key(by: str, schemas: list[Schema]) -> str:
    """The key of a request that `--by` names. A misspelt one would split by request, and nobody would notice."""
    supplied = {name for schema in schemas for table in schema.tables for name in table.features}
    features = [f for schema in schemas for f in schema.features if f.name not in supplied]
    shared = [f for f in features if f.context] or features
    choices = sorted({f.name for f in shared if f.kind != "list" and f.form != "vector"})
    if by in choices:
        return by
    if by.startswith("context.") and (key := by.removeprefix("context.")):
        return key
    raise ConfigError(
        f"--by needs one value that all candidates of a request share, and `{by}` is not such a feature: choose from "
        f"{', '.join(choices) or 'none'}, or write context.{by} for another key that callers send in `context`"
    )
