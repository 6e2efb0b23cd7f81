"""The versions that a worker serves, and which of them answers a request."""

from random import randrange
from typing import Any

import msgspec
from msgspec import defstruct, field

from topslot.api.engine import Engine
from topslot.api.inference import MODEL
from topslot.api.requests import Body
from topslot.features.text import text_of
from topslot.server.refusals import Refusal
from topslot.versions.split import UNITS, Assignment, Split


class _UnitReader:
    """Finds a request's unit before any version reads it, since the two may take different features."""

    def __init__(self, by: str | None) -> None:
        def holding(kind: Any) -> Any:
            return defstruct("Features", [("unit", kind, field(default=None, name=by))], gc=False) | None

        head: list[Any] = [("request_id", Any, None), *([("context", holding(Any), None)] if by else [])]
        self._by, self._head = by, msgspec.json.Decoder(defstruct("Head", head, gc=False))
        row: Any = defstruct("Candidate", [("features", holding(Any), None)], gc=False)
        columns = defstruct("Columns", [("features", holding(list[Any] | None), None)], gc=False)
        self._candidates = msgspec.json.Decoder(defstruct("Body", [("candidates", list[row] | columns)], gc=False))

    def read(self, body: Body) -> str:
        """The feature's value, in the context or on the first candidate; or else the request's id; or else nothing."""
        if isinstance(body, bytes) and (value := self._before_the_candidates(body)):
            return value
        head = _decode(self._head, body)
        if self._by and (value := text_of(head.context and head.context.unit) or self._of_first_candidate(body)):
            return value
        return _of_request(head)

    def _before_the_candidates(self, body: bytes) -> str:
        """The usual case, which need not pass over most of the body. A cut at any other place is not valid JSON."""
        try:
            head: Any = self._head.decode(body[: body.index(b'"candidates"')] + b'"":0}')
        except ValueError:
            return ""
        return text_of(head.context and head.context.unit) if self._by else _of_request(head)

    def _of_first_candidate(self, body: Body) -> str:
        candidates = _decode(self._candidates, body).candidates
        if isinstance(candidates, list):
            return text_of(candidates[0].features.unit) if candidates and candidates[0].features else ""
        return text_of(candidates.features.unit[0]) if candidates.features and candidates.features.unit else ""


def _of_request(head: Any) -> str:
    return f"\0{request_id}" if (request_id := text_of(head.request_id)) else ""  # no value holds a NUL


def _decode(decoder: msgspec.json.Decoder[Any], body: Body) -> Any:
    return decoder.decode(body) if isinstance(body, bytes) else msgspec.convert(body, decoder.type)


class Arms:
    """The current version and, during a split, the one on trial."""

    def __init__(self, current: Engine, trial: tuple[Split, Engine] | None = None) -> None:
        self.current, self.trial = current, trial
        self.engines = {engine.version: engine for engine in [current, *([trial[1]] if trial else [])]}
        self.features = {f.name: f for engine in reversed(self.engines.values()) for f in engine.features}
        """Those of either version, by name."""
        self._units = _UnitReader(trial[0].by if trial else None)

    def named(self, model: str, version: str | None) -> Engine:
        """What a client of the Open Inference Protocol names; without a version, the current one."""
        if model != MODEL:
            raise Refusal(404, f"there is no model {model!r}: it is named {MODEL}")
        if version and version not in self.engines:
            raise Refusal(404, f"version {version!r} is not being served: name none, or {' or '.join(self.engines)}")
        return self.engines[version] if version else self.current

    def assign(self, body: Body) -> tuple[Engine, Assignment | None]:
        if self.trial is None:
            return self.current, None
        split, treatment = self.trial
        unit = split.hash(text) if (text := self._units.read(body)) else randrange(UNITS)
        treated = split.treats(unit)
        assignment = Assignment(split.control, split.version, split.share, split.by, unit=unit, treated=treated)
        return treatment if treated else self.current, assignment
