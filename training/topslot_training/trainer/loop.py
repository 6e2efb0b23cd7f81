"""The one loop. A method yields stages; a stage holds steps; the loop knows no method."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.runtime.progress import bar, say
from topslot_training.runtime.randomness import stream
from topslot_training.trainer.batches import Rows
from topslot_training.trainer.checkpoints import Checkpoints
from topslot_training.trainer.exchange import Exchange
from topslot_training.trainer.step import Step

Result = TypeVar("Result")

_PATIENCE = 3
_NOISE = 1e-4


@dataclass
class Progress:
    epoch: int = 0
    part: int = 0
    best: int = 0
    """The epoch whose weights are kept."""
    losses: list[float] = field(default_factory=list)
    """The held-out loss before the first epoch, and after each."""
    rows: int = 0
    seconds: float = 0.0


@dataclass
class Stage:
    name: str
    steps: Sequence[Step]
    """Taken in turn on every batch."""
    rows: Rows
    epochs: int
    held_out_loss: Callable[[], float] | None = None
    """If given, `epochs` is the most, and the best epoch's weights are kept."""
    batch_size: int | None = None
    progress: Progress = field(default_factory=Progress)

    def once(self) -> "Stage":
        """One more epoch of the same steps."""
        return Stage(self.name, self.steps, self.rows, 1)


Plan = Generator[Stage, None, Result]
"""Code after a `yield` runs once that stage has trained."""


@dataclass
class Trainer:
    batch_size: int
    total_weight: float
    seed: int
    device: torch.device
    group: ProcessGroup
    threads: int
    checkpoints: Checkpoints | None = None
    stages: list[tuple[str, Progress]] = field(default_factory=list)

    def follow(self, plan: Plan[Result]) -> Result:
        try:
            while True:
                self.run(next(plan))
        except StopIteration as finished:
            result: Result = finished.value
            return result

    def run(self, stage: Stage) -> None:
        state = [tensor for step in stage.steps for tensor in step.state()]
        best = [tensor.clone() for tensor in state] if stage.held_out_loss else []
        self._resume(stage, state + best)
        done = stage.progress
        say(f"fitting: {stage.name}")
        if stage.held_out_loss and not done.losses:
            done.losses.append(stage.held_out_loss())
        while done.epoch < stage.epochs and not _stalled(done.losses[1:]):
            with _torch_threads(self.threads):
                self._epoch(stage, state + best)
            if stage.held_out_loss:
                done.losses.append(stage.held_out_loss())
                if done.losses[-1] <= min(done.losses) * (1 + _NOISE):
                    done.best = done.epoch
                    _copy(best, state)
        if best:
            _copy(state, best)
        self.stages.append((stage.name, done))

    def _epoch(self, stage: Stage, state: list[Tensor]) -> None:
        done, started = stage.progress, time.perf_counter()
        order = stream("order", self.seed, done.epoch).permutation(stage.rows.parts).tolist()
        exchange = Exchange(self.group.size) if self.group.size > 1 else None
        for step in stage.steps:
            step.module.train()
        with bar(f"{stage.name}, epoch {done.epoch + 1}", stage.rows.count) as progress:
            for part in order[done.part :]:
                random = stream("batches", self.seed, done.epoch, part, self.group.rank)
                torch.manual_seed(int(random.integers(2**62)))
                for batch in stage.rows.batches(part, stage.batch_size or self.batch_size, random, self.device):
                    for step in stage.steps:
                        step.take(batch, self.total_weight, exchange)
                    progress.update(len(batch) * self.group.size)
                done.part += 1
                if self.checkpoints:
                    self.checkpoints.save_if_due(len(self.stages), state, asdict(done))
        for step in stage.steps:
            step.settle()
            step.module.eval()
        done.epoch, done.part = done.epoch + 1, 0
        done.rows, done.seconds = done.rows + stage.rows.count, done.seconds + time.perf_counter() - started

    def _resume(self, stage: Stage, state: list[Tensor]) -> None:
        if self.checkpoints and (saved := self.checkpoints.load(len(self.stages))):
            _copy(state, saved[0])
            stage.progress = Progress(**saved[1])
            say(f"resuming {stage.name} from a checkpoint in epoch {stage.progress.epoch + 1}")


@contextmanager
def _torch_threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(most, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _stalled(losses: list[float]) -> bool:
    return len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > min(losses[:-_PATIENCE]) * (1 - _NOISE)


def _copy(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
