"""A config in the making, with the reasons for what it leaves out and for its doubts."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from topslot_training.config import Config, load_config

_KEYS = {"categorical": "categorical", "numeric": "numeric", "list": "lists", "text": "text", "vector": "vectors"}


@dataclass
class Guess:
    """What each column is taken for, so far."""

    parts: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    context: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)
    event_key: list[str] = field(default_factory=list)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    table_of: dict[str, str] = field(default_factory=dict)
    """For each column that a table brings, that table's name."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each column that is neither a part nor a feature, and why."""
    unsure: dict[str, str] = field(default_factory=dict)
    """Each column that could well have been taken otherwise, and how."""
    integers: list[str] = field(default_factory=list)
    """Features that count as numbers until the clicks show whether they are ids."""

    @classmethod
    def of(cls, config: Config) -> Self:
        kinds: dict[str, str] = {f.name: f.kind for f in config.features.declared()}
        parts = config.columns.model_dump(exclude_none=True)
        return cls(parts, kinds, config.features.context, event_key=config.events.key)

    def drop(self, name: str, reason: str) -> None:
        self.kinds.pop(name, None)
        self.unsure.pop(name, None)
        self.left_out[name] = reason

    def describe(self, name: str) -> str:
        """What a column is used as, in words."""
        uses = [part for part, column in self.parts.items() if column == name]
        uses += ["the events' key"] * (name in self.event_key)
        uses += [self.kinds[name] + " in the context" * (name in self.context)] if name in self.kinds else []
        return ", ".join(uses) or f"left out: {self.left_out.get(name, 'not in the config')}"

    def config(self) -> Config:
        return load_config(self.sections())

    def sections(self) -> dict[str, dict[str, Any]]:
        """The config as a dict."""
        return {name: keys for name, keys in (self._sections() | {"tables": self._used_tables()}).items() if keys}

    def toml(self, folder: Path) -> str:
        """For a file in `folder`, from where it finds its tables."""
        tables = {
            f"tables.{_key(name)}": table | {"path": _from(folder, table["path"])}
            for name, table in self._used_tables().items()
        }
        lines = ["# Guessed by `topslot inspect`. Check that every feature is known before the auction."]
        for section, keys in (self._sections() | tables).items():
            lines += [f"\n[{section}]", *(f"{key} = {_quoted(value)}" for key, value in keys.items())] if keys else []
        lines += ["", *(f"# unsure of {_quoted(name)}: {why}" for name, why in self.unsure.items())]
        lines += [f"# left out {_quoted(name)}: {why}" for name, why in self.left_out.items()]
        return "\n".join(lines) + "\n"

    def _used_tables(self) -> dict[str, dict[str, Any]]:
        used = {self.table_of.get(name) for name in self.kinds}
        return {name: table for name, table in self.tables.items() if name in used}

    def _sections(self) -> dict[str, dict[str, Any]]:
        features = {key: [name for name in self.kinds if self.kinds[name] == kind] for kind, key in _KEYS.items()}
        return {
            "columns": self.parts,
            "features": {key: names for key, names in (features | {"context": self.context}).items() if names},
            "events": {"key": self.event_key} if self.event_key else {},
            "reading": self.reading,
        }


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _from(folder: Path, path: str) -> str:
    return path if "://" in path or Path(path).is_absolute() else os.path.relpath(path, folder.resolve())
