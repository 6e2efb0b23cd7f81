"""The config file: which column plays which part, the features, and the few things worth setting."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from topslot.errors import ConfigError, explain
from topslot.features.frames import is_frame
from topslot.features.schema import Feature
from topslot.types import Record

FEWEST_VALUES = 10
"""The conversions with a value that `expected_value` needs."""

FeatureName = Annotated[str, Field(pattern=r'^[^"\\\x00-\x1f]+$')]  # it must be a plain JSON key


class FramePath(str):
    """A frame that a dict gave in place of a file. Messages and stored versions show only this text."""

    frame: Any

    @classmethod
    def of(cls, frame: Any) -> Self:
        path = cls("a frame")
        path.frame = frame
        return path


FilePath = Annotated[InstanceOf[str], PlainSerializer(lambda path: path, return_type=Any)]  # keeps a FramePath whole


class Section(Record):
    """A table of the TOML file. Its values must have their exact types."""

    model_config = ConfigDict(strict=True)


class Columns(Section):
    """The log's column for each role."""

    click: str = "click"
    position: str | None = None
    request: str | None = None
    time: str | None = None
    ad: str | None = None
    query: str | None = None
    randomized: str | None = None
    impressions: str | None = None
    weight: str | None = None
    conversion: str | None = None
    conversion_time: str | None = None
    value: str | None = None
    grade: str | None = None
    propensity: str | None = None
    segment: str | None = None


class Features(Section):
    """The columns that a model reads, by their kind."""

    categorical: list[FeatureName] = []
    numeric: list[FeatureName] = []
    lists: list[FeatureName] = []
    text: list[FeatureName] = []
    vectors: list[FeatureName] = []
    context: list[str] = []
    max_ids: int = Field(20_000_000, ge=1, le=250_000_000)

    def declared(self) -> list[Feature]:
        kinds = {
            "categorical": self.categorical,
            "numeric": self.numeric,
            "list": self.lists,
            "text": self.text,
            "vector": self.vectors,
        }
        return [Feature(name=name, kind=kind, context=name in self.context) for kind in kinds for name in kinds[kind]]


class Table(Section):
    """A file that supplies features by key."""

    path: FilePath
    key: str
    time: str | None = None


class Reading(Section):
    """How to read files whose spelling cannot be guessed."""

    top_position: Literal[0, 1] | None = None
    max_position: int = Field(200, ge=1, le=1000)
    skip_bad_rows: bool = False
    column_names: list[str] | None = None
    separator: str | None = Field(None, pattern=r"^[\x01-\x09\x1f !#-~]$")
    multiline: bool | None = None
    missing: list[str] = ["\\N"]
    decimal: Literal[".", ","] | None = None
    list_separator: str = Field("|", min_length=1)
    time_format: str | None = Field(None, pattern="%")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.column_names or ())) < len(self.column_names or ()):
            raise ValueError("column_names has a name twice")
        return self


class Events(Section):
    """How events find their rows."""

    key: list[str] = []
    time: str | None = None


class Network(Section):
    """The widths of the embeddings and the hidden layers."""

    embedding: PositiveInt = 8
    hidden: list[PositiveInt] = Field([64, 32], min_length=1)


class Training(Section):
    """Overrides for what training would otherwise decide by itself."""

    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    adversarial_weight: float | None = Field(None, ge=0, lt=1)
    bypass: Literal["held", "free"] = "held"
    checkpoint_seconds: float = Field(5, ge=0)


class Conversion(Section):
    """What `pcvr` means, and where its propensities come from."""

    window_hours: PositiveFloat | None = None
    propensity_floor: float | None = Field(None, gt=0, le=1)
    random_sample: FilePath | None = None
    observation: list[str] | None = None


class Config(Section):
    """A whole config, checked. docs/config.md describes each key."""

    columns: Columns = Columns()
    features: Features = Features()
    tables: dict[str, Table] = {}
    reading: Reading = Reading()
    events: Events = Events()
    network: Network = Network()
    training: Training = Training()
    conversion: Conversion = Conversion()

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns, features = self.columns, self.features
        names = [f.name for f in features.declared()]
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"feature `{name}` is listed twice")
        for part in ("click", "position", "conversion", "conversion_time", "value", "grade"):
            if getattr(columns, part) in names:
                raise ValueError(f"`{getattr(columns, part)}` is the {part} column, so it cannot be a feature")
        if unknown := [name for name in features.context if name not in names]:
            raise ValueError(f"features.context names `{unknown[0]}`, which is not listed as a feature")
        if columns.conversion and columns.grade:
            raise ValueError("give columns.conversion or columns.grade, not both")
        for name, table in self.tables.items():
            if table.key not in features.categorical:
                raise ValueError(f"tables.{name}.key is `{table.key}`, so list it in features.categorical")
            if table.time and not columns.time:
                raise ValueError(f"tables.{name}.time needs columns.time")
        if columns.conversion_time and not columns.time:
            raise ValueError("columns.conversion_time needs columns.time")
        if self.conversion.window_hours and not columns.time:
            raise ValueError("conversion.window_hours needs columns.time")
        if unknown := [n for n in self.conversion.observation or () if n not in features.categorical + features.lists]:
            raise ValueError(f"conversion.observation names `{unknown[0]}`, which is not a categorical or list feature")
        return self

    @property
    def outcome(self) -> str | None:
        """The column of what follows a click, if there is one."""
        return self.columns.conversion or self.columns.grade

    def changed(self, section: str, **values: object) -> Config:
        """A copy with some keys of one section replaced."""
        fields = self.model_dump()
        fields[section] |= values
        return parse_config(fields, "the config")


type ConfigSource = str | Path | Mapping[str, Any] | Config
"""A TOML file, a dict of the same sections, or a config that has been read."""


def parse_config(fields: object, origin: object) -> Config:
    try:
        return Config.model_validate(fields)
    except ValidationError as error:
        raise ConfigError(f"{origin}: {explain(error)}") from error


def load_config(source: ConfigSource) -> Config:
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return parse_config(_as_in_toml(source), "the config")
    try:
        config = parse_config(tomllib.loads(Path(source).read_text("utf-8-sig")), source)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{source} is not valid TOML: {error}") from error

    def beside(path: str) -> str:
        return path if "://" in path else str(Path(source).parent / path)

    if sample := config.conversion.random_sample:
        config = config.changed("conversion", random_sample=beside(sample))
    tables = {name: table.model_copy(update={"path": beside(table.path)}) for name, table in config.tables.items()}
    return config.model_copy(update={"tables": tables})


def _as_in_toml(value: Any) -> Any:
    """In Python, people write a `Path` for text, a tuple for a list and a frame for a file."""
    if is_frame(value):
        return FramePath.of(value)
    if isinstance(value, Mapping):
        return {key: _as_in_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_toml, value))
    return str(value) if isinstance(value, Path) else value
