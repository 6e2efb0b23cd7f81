"""A verified model version, ready to score. The service and every offline command score through it."""

import weakref
from collections.abc import Mapping, Sized
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime

from topslot.errors import RequestError, VersionError
from topslot.explanation import explain
from topslot.features.encoder import Columns, Encoder, context_names
from topslot.features.frames import Frame, columns_of
from topslot.features.schema import Feature
from topslot.types import Arrays, Floats, Ints
from topslot.versions.locks import held
from topslot.versions.manifest import GRAPH, read_manifest, verify_files
from topslot.versions.store import ModelStore

TOLERANCE = 1e-5
MAX_COPIED_CHARACTERS = 1 << 23
PAIRING = "pairing"
"""The graph's input that says which row of the context each candidate has. One entry stands for all."""


def open_graph(path: Path) -> onnxruntime.InferenceSession:
    """One thread a call: cores are used by workers, or by scoring several batches at once."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every number of candidates
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def fill_in(feature: Feature, context: Mapping[str, Any], copies: int) -> Any:
    """The value for `copies` candidates that have none of their own."""
    if (value := context.get(feature.name)) is None and feature.name not in context and not feature.optional:
        raise RequestError(
            f"feature `{feature.name}` is left out, and training never saw it missing; "
            "send null if it really is unknown"
        )
    if copies > 1 and len(str(value)) * copies > MAX_COPIED_CHARACTERS:
        raise RequestError(f"`context.{feature.name}` is too long to be copied to {copies} candidates")
    return value


class Scorer:
    """Scores candidates with one version. It is safe to share between threads."""

    def __init__(self, folder: str | Path) -> None:
        """Open one version's folder, check its files and rescore its probe rows."""
        folder = Path(folder)
        self.manifest = manifest = read_manifest(folder)
        hold = ExitStack()
        hold.enter_context(held(folder))
        weakref.finalize(self, hold.close)
        verify_files(folder, manifest)
        self.version = manifest.version
        self.encoder = Encoder.load(folder, manifest.encoder)
        try:
            self._session = open_graph(folder / GRAPH)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise VersionError(f"{folder / GRAPH} does not load: {error}") from error
        names = [one.name for one in self._session.get_inputs()]
        self.pairs_contexts = PAIRING in names
        """Whether one call can score several requests. A graph of format 1 cannot."""
        self._context_input = next(filter(names.__contains__, context_names(manifest.encoder)), None)
        self._outputs: list[str] = list(manifest.outputs)
        self._position_ctrs = np.array(manifest.position_ctrs, np.float32)
        self._top = self._position_ctrs[:1]
        self._shared = {f.name: f for f in manifest.encoder.features if f.context}
        self._own = {f.name: f for f in manifest.encoder.features if not f.context}
        self._left_to_tables = {  # a feature on the other side than its key needs a column, to say how many rows it has
            name
            for table in manifest.encoder.tables
            for name in table.features
            if (name in self._shared) == (table.key in self._shared)
        }
        self._curves = manifest.curve.table()
        self._examination = manifest.curve.matrix()
        self._segments = self._find_segments()
        scores = self.score(manifest.probe.columns)
        for name, expected in manifest.probe.outputs.items():
            if not np.allclose(scores[name], expected, rtol=TOLERANCE, atol=TOLERANCE):
                raise VersionError(f"{folder} scores its probe rows differently than when it was trained")

    @classmethod
    def load(cls, models: str | Path, version: str | None = None) -> Self:
        """Open a version in a models folder, by default the current one."""
        return cls(ModelStore(models).folder(version))

    def score(self, candidates: Columns | Frame, context: Mapping[str, Any] | None = None) -> Arrays:
        """`pctr`, and `pcvr` if the model has it, for candidates given as a frame or one column a feature."""
        columns, size = self._checked(candidates, context)
        return self.run(self.encoder.encode(columns), size)

    def explain(self, candidates: Columns | Frame, context: Mapping[str, Any] | None = None) -> Arrays:
        """As `score`, plus `base_logit` and each `contribution_FEATURE`. They add up to the logit of `pctr`."""
        return explain(self, *self._checked(candidates, context))

    def _checked(self, candidates: Columns | Frame, context: Mapping[str, Any] | None) -> tuple[Columns, int]:
        if not isinstance(candidates, Mapping):
            candidates = columns_of(candidates, self._shared | self._own)
        for name, column in candidates.items():
            is_feature = name in self._own or name in self._shared
            if not isinstance(column, Sized) or (is_feature and isinstance(column, str | bytes)):
                raise RequestError(f"`{name}` needs a value for each candidate: put it in a list, or in the context")
        sizes = {len(column) for column in candidates.values()}
        if len(sizes) != 1:
            raise RequestError("candidates must be one or more columns of the same length")
        size = sizes.pop()
        for f in self.manifest.encoder.select("list"):
            if any(isinstance(value, str) for value in candidates.get(f.name, [(context or {}).get(f.name)])):
                raise RequestError(f"feature `{f.name}` takes lists, not text")
        return self.arrange(candidates, context or {}, size), size

    def arrange(self, candidates: Columns, context: Mapping[str, Any], size: int) -> Columns:
        """A column for each feature not left to a table. The context is one row unless a candidate overrides it."""
        if not size:
            return {}
        columns = dict(candidates)
        shared_size = 1 if self._shared.keys().isdisjoint(candidates) else size
        for features, rows in ((self._shared, shared_size), (self._own, size)):
            for name in features:
                if name not in columns and (name not in self._left_to_tables or context.get(name) is not None):
                    columns[name] = [fill_in(features[name], context, rows)] * rows
        return columns

    def run(self, inputs: Arrays, size: int, position_ctr: Floats | None = None) -> Arrays:
        """The graph's outputs for `size` encoded rows, with the Bypass pinned unless told otherwise."""
        if not size:
            return {name: np.empty(0, np.float32) for name in self._outputs}
        inputs["position_ctr"] = self._top if position_ctr is None else position_ctr
        if self.pairs_contexts:
            own = np.arange(len(inputs[self._context_input]) if self._context_input else 1)
            inputs = {PAIRING: own} | inputs
        outputs = self._session.run(self._outputs, inputs)
        return {  # a model whose features are all shared gives one row
            name: values if len(values) == size else values.repeat(size)
            for name, values in zip(self._outputs, outputs, strict=True)
        }

    def examination(self, inputs: Arrays) -> list[float]:
        """The curve for a request: its segment's if it has one."""
        return self._curves[int(self._segment_of(inputs)[0]) if self._segments and inputs else 0]

    def at_positions(self, inputs: Arrays, pctr: Floats, positions: Ints) -> Floats:
        """The click probability of each row at its position, counted from 1; NaN below its curve's last slot."""
        slots = np.minimum(positions, len(self._position_ctrs)) - 1
        if self.manifest.held:
            segments = self._segment_of(inputs) if self._segments and inputs else 0
            found = np.minimum(pctr * self._examination[segments, slots], 1)
        else:
            found = self.run(inputs, len(pctr), self._position_ctrs[slots])["pctr"]
        return np.asarray(np.where(positions > len(self._position_ctrs), np.nan, found))

    def _find_segments(self) -> tuple[int, Ints] | None:
        """The segment feature's column among the context ids, and the id of each segment."""
        curve = self.manifest.curve
        if curve.segment is None:
            return None
        index = [f.name for f in self.manifest.encoder.of_form("id", context=True)].index(curve.segment)
        rows = {name: values[:1] * len(curve.segments) for name, values in self.manifest.probe.columns.items()}
        return index, self.encoder.encode(rows | {curve.segment: list(curve.segments)})["context_ids"][:, index]

    def _segment_of(self, inputs: Arrays) -> Ints:
        assert self._segments
        column, ids = self._segments
        segments: Ints = (inputs["context_ids"][:, column, None] == ids) @ np.arange(1, len(ids) + 1)
        return segments
