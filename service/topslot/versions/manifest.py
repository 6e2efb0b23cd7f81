"""The manifest of a model version, and the checks that its files are whole."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from topslot.curve import Curve
from topslot.errors import VersionError, explain
from topslot.features.encoder import VOCABULARY
from topslot.features.schema import Schema
from topslot.types import Record

FORMAT = 2
MANIFEST = "manifest.json"
GRAPH = "model.onnx"
WEIGHTS = "model.onnx.data"

type Output = Literal["pctr", "pcvr", "expected_grade", "expected_value"]


class Probe(Record):
    """Rows, and what training scored them. The first two also serve as the API's example."""

    columns: dict[str, list[Any]]
    outputs: dict[Output, list[float]]


class Manifest(Record):
    """What a version is, and how to check it."""

    format: int = FORMAT
    version: str
    """The name of its folder."""
    created: datetime
    method: str
    conversion_method: str | None = None
    encoder: Schema
    outputs: list[Output]
    curve: Curve
    position_ctrs: list[float]
    """The Bypass input for each position. Serving pins it to the first."""
    held: bool
    """The Bypass is held to the curve, so a lower slot's probability is pctr times its examination."""
    fitted_until: float | None = None
    """The Unix time of the newest row that was fitted."""
    metrics: dict[str, Any] = {}
    training: dict[str, Any] = {}
    probe: Probe
    checksums: dict[str, str] = {}

    @property
    def trained(self) -> datetime:
        """When its weights were made. A refresh keeps those of an older version."""
        return datetime.fromisoformat(self.training["trained"]) if "trained" in self.training else self.created

    def summary(self) -> dict[str, Any]:
        """What /model and `topslot models list` show."""
        shown = {"version", "created", "method", "conversion_method", "outputs", "curve", "metrics", "training"}
        described = {"name", "kind", "context", "optional", "width"}
        return self.model_dump(mode="json", include=shown) | {
            "features": [f.model_dump(include=described, exclude_none=True) for f in self.encoder.features],
            "tables": [table.model_dump() for table in self.encoder.tables],
            "position_ctr": self.position_ctrs[0],
        }


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    fields = manifest.model_dump(mode="json")
    (folder / MANIFEST).write_text(json.dumps(fields | {"digest": _digest(fields)}, indent=1))


def _schema_of_format_1(features: list[dict[str, Any]], pair: Any, respell: bool, embedded: int) -> dict[str, Any]:
    """It had one pair at most, and one rule of spelling for all features."""
    features = [feature | {"respell": respell} for feature in features]
    return {"features": features, "pairs": [pair] if pair else [], "embedded": embedded}


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise VersionError(
                f"{folder} has format {fields['format']}, and this topslot reads up to {FORMAT}: upgrade topslot"
            )
        if fields.pop("digest") != _digest(fields):
            raise VersionError(f"{folder / MANIFEST} was changed or is corrupt: its digest does not match")
        if fields["format"] == 1:
            fields["encoder"] = _schema_of_format_1(**fields["encoder"])
        return Manifest.model_validate(fields | {"version": folder.name})
    except ValidationError as error:
        raise VersionError(f"{folder / MANIFEST} is damaged: {explain(error)}") from error
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise VersionError(f"{folder / MANIFEST} cannot be read: {error}") from error


def verify_files(folder: Path, manifest: Manifest) -> None:
    for name in sorted({GRAPH, WEIGHTS, VOCABULARY, *manifest.checksums}):
        if not (folder / name).is_file():
            raise VersionError(f"{folder / name} is missing")
        if checksum(folder / name) != manifest.checksums.get(name):
            raise VersionError(f"{folder / name} is corrupt or truncated: its checksum does not match")
