"""The one loop. A method yields stages; a stage holds steps; the loop knows no method."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field

import polars as pl
import torch
from torch import Tensor

from topslot.types import Floats
from topslot_training.runtime.process_group import ProcessGroup
from topslot_training.runtime.progress import bar, say
from topslot_training.runtime.randomness import stream
from topslot_training.runtime.threads import ahead, on_cores, threads_for
from topslot_training.trainer.batches import Batch, ShuffledRows, Shuffler, in_order
from topslot_training.trainer.checkpoints import Checkpoints
from topslot_training.trainer.merging import merged
from topslot_training.trainer.stage import Plan, Progress, Stage

_PATIENCE = 2  # epochs without a gain before a stage stops. More would find a late gain, which is rare.
_TRIAL_EPOCHS, _TRIAL_ROWS = 2, 300_000  # whichever comes first
_SCORED_ROWS_A_THREAD = 16_000  # fewer are scored before a second thread could help
_NOISE = 1e-4  # a relative change in the held-out loss that counts as none


@dataclass
class Trainer:
    """Runs plans on one log, and keeps the progress of every stage that it has run."""

    batch_size: int
    part_rows: int
    """How many rows are shuffled in memory at a time."""
    total_weight: float
    """The impressions in the log and in all that came before it."""
    mean_weight: float
    seed: int
    device: torch.device
    group: ProcessGroup
    concurrent: int = 1
    """How many batches are worked on at once."""
    checkpoints: Checkpoints | None = None
    stages: list[Progress] = field(default_factory=list)

    def shuffler(self, rows: int) -> Shuffler:
        """For about this many rows."""
        parts = max(1, -(-rows // (self.part_rows * self.group.size)))
        return Shuffler(parts, self.mean_weight, self.group, self.seed)

    def shuffled(self, frames: Iterable[pl.DataFrame], rows: int) -> ShuffledRows:
        shuffler = self.shuffler(rows)
        for frame in frames:
            shuffler.add(self.group.shard(frame))
        return shuffler.finish()

    def apply(self, function: Callable[[Batch], Tensor], rows: pl.DataFrame) -> Floats:
        """A function's values on encoded rows, in their order."""
        cores = threads_for(len(rows), _SCORED_ROWS_A_THREAD) if self.device.type == "cpu" else 1
        return torch.cat(on_cores(torch.no_grad()(function), list(in_order(rows, self.device)), cores)).cpu().numpy()

    def mean_loss(self, losses: Callable[[Batch], Tensor], rows: pl.DataFrame) -> float:
        """The weighted mean of a loss that is given by row. The ranks share the work."""
        mine = self.group.shard(rows)
        total = self.apply(losses, mine).astype(float) @ mine["weight"].to_numpy()
        return self.group.total(total) / float(rows["weight"].to_numpy().sum(dtype=float))

    def follow[Result](self, plan: Plan[Result]) -> Result:
        torch.manual_seed(self.seed)
        try:
            stage = next(plan)
            while True:
                stage = plan.send(self.run(stage))
        except StopIteration as finished:
            result: Result = finished.value
            return result

    def run(self, stage: Stage) -> Progress:
        state = [tensor for step in stage.steps for tensor in step.state()]
        best = [tensor.clone() for tensor in state] if stage.held_out_loss else []
        done = self._resumed(stage, state + best)
        say(f"fitting: {stage.name}")
        if stage.held_out_loss and not done.losses:
            done.losses.append(stage.held_out_loss())
        while done.epoch < stage.epochs and not _stalled(done.losses) and not _hopeless(stage, done):
            self._epoch(stage, done, state + best)
            if stage.held_out_loss:
                done.losses.append(stage.held_out_loss())
                if done.losses[-1] <= min(
                    min(done.losses) * (1 + _NOISE), done.losses[0] * (1 - stage.least_gain + _NOISE)
                ):
                    done.best = done.epoch
                    _copy(best, state)
        if best:
            _copy(state, best)
        self.stages.append(done)
        torch.manual_seed(int(stream("after", self.seed, len(self.stages)).integers(2**62)))  # alike on every rank
        return done

    def _epoch(self, stage: Stage, done: Progress, state: list[Tensor]) -> None:
        started = time.perf_counter()
        order = stream("order", self.seed, done.epoch).permutation(len(stage.rows.sizes)).tolist()
        size, concurrent = (stage.batch_size, 1) if stage.batch_size else (self.batch_size, self.concurrent)

        def shuffled(part: int) -> tuple[int, list[Batch]]:
            random = stream("batches", self.seed, done.epoch, part, self.group.rank)
            return int(random.integers(2**62)), stage.rows.batches(part, size, random, self.device)

        for step in stage.steps:
            step.module.train()
        with bar(f"{stage.name}, epoch {done.epoch + 1}", stage.rows.count) as progress:
            for seed, batches in ahead(map(shuffled, order[done.part :])):
                torch.manual_seed(seed)
                with merged(stage.steps, self.group):
                    for start in range(0, len(batches), concurrent):
                        for step in stage.steps:
                            step.take(together := batches[start : start + concurrent], self.total_weight)
                        progress.update(sum(map(len, together)) * self.group.size)
                done.part += 1
                if self.checkpoints:
                    self.checkpoints.save_if_due(len(self.stages), state, asdict(done))
        for step in stage.steps:
            step.settle()
            step.module.eval()
        done.epoch, done.part = done.epoch + 1, 0
        done.rows, done.seconds = done.rows + stage.rows.count, done.seconds + time.perf_counter() - started

    def _resumed(self, stage: Stage, state: list[Tensor]) -> Progress:
        if not (saved := self.checkpoints and self.checkpoints.load(len(self.stages))):
            return Progress(stage.name)
        _copy(state, saved[0])
        done = Progress(**saved[1])
        say(f"resuming {stage.name} from a checkpoint in epoch {done.epoch + 1}")
        return done


def _stalled(losses: list[float]) -> bool:
    """The loss before the first epoch is left out: a first epoch may lose what later ones regain."""
    return len(losses) > _PATIENCE + 1 and min(losses[-_PATIENCE:]) > min(losses[1:-_PATIENCE]) * (1 - _NOISE)


def _hopeless(stage: Stage, done: Progress) -> bool:
    """After a fair trial, the stage has not made a tenth of the gain that it must."""
    tried = done.epoch >= _TRIAL_EPOCHS or done.rows >= _TRIAL_ROWS
    return bool(stage.least_gain) and tried and min(done.losses) > done.losses[0] * (1 - stage.least_gain / 10)


def _copy(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
