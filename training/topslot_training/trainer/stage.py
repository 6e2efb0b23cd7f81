"""What a method asks of the loop."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

from topslot_training.trainer.batches import ShuffledRows
from topslot_training.trainer.step import Step


@dataclass
class Progress:
    """How far a stage has come."""

    name: str
    epoch: int = 0
    part: int = 0
    best: int = 0
    """The epoch whose weights are kept."""
    losses: list[float] = field(default_factory=list)
    """The held-out loss before the first epoch, and after each."""
    rows: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Stage:
    """Some epochs of some steps."""

    name: str
    steps: Sequence[Step]
    """Taken in turn on every batch."""
    rows: ShuffledRows
    epochs: int
    held_out_loss: Callable[[], float] | None = None
    """If given, `epochs` is the most, and the best epoch's weights are kept."""
    batch_size: int | None = None
    least_gain: float = 0.0
    """The stage is undone unless the held-out loss falls by this share, and ends early if it shows no sign of that."""

    def once(self) -> Stage:
        """One more epoch of the same steps."""
        return Stage(self.name, self.steps, self.rows, 1)


type Plan[Result] = Generator[Stage, Progress, Result]
"""A method. Code after a `yield` runs once that stage has trained, and is told how it went."""
