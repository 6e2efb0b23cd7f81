"""Saved states of a run's stages. The same command, run again, finds them and goes on from there."""

import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from topslot_training.runtime.process_group import ProcessGroup

_PREFIX = ".checkpoint-"
_ABANDONED_SECONDS = 7 * 86400
_WORK_PER_SAVE = 20


class Checkpoints:
    """Saves and restores one run's stages, in a hidden folder among the versions."""

    def __init__(self, models: Path, run: str, seconds: float, group: ProcessGroup) -> None:
        """`run` identifies the log, the config and the options."""
        self._folder, self._seconds, self._group = models / (_PREFIX + run), seconds, group
        self._due = time.monotonic() + seconds

    def save_if_due(self, stage: int, tensors: list[Tensor], notes: dict[str, Any]) -> None:
        if not self._group.leads or (started := time.monotonic()) < self._due:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        pending = self._folder / f"pending-{os.getpid()}"
        encoded = torch.frombuffer(bytearray(json.dumps(notes).encode()), dtype=torch.uint8)
        try:
            safetensors.torch.save_file({str(i): t for i, t in enumerate([encoded, *tensors])}, pending)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write a checkpoint in {self._folder}: {error}") from error
        pending.replace(self._folder / f"{stage}.safetensors")
        now = time.monotonic()
        self._due = now + (self._seconds and max(self._seconds, _WORK_PER_SAVE * (now - started)))

    def load(self, stage: int) -> tuple[list[Tensor], dict[str, Any]] | None:
        """The leader reads, so the other ranks need not share its disk."""
        path = self._folder / f"{stage}.safetensors"
        data = self._group.all_gather_bytes(path.read_bytes() if self._group.leads and path.exists() else b"")[0]
        try:
            named = safetensors.torch.load(data)
        except safetensors.SafetensorError:  # there is none, or a power cut left half of one
            return None
        notes, *tensors = (named[str(i)] for i in range(len(named)))
        return tensors, json.loads(notes.numpy().tobytes())

    def clear(self) -> None:
        for folder in self._folder.parent.glob(_PREFIX + "*"):
            if folder == self._folder or time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
