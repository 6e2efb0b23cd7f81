"""The ranks of a torchrun launch. In a plain run there is one, and every exchange is free."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter

from topslot.errors import TopslotError
from topslot_training.runtime.threads import ahead

_DONE = b"\0"


@dataclass(frozen=True)
class ProcessGroup:
    """This rank among all. A method that exchanges anything waits until every rank has called it."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: NDArray[Any], op: Literal["SUM", "MIN", "MAX"] = "SUM") -> NDArray[Any]:
        if self.size == 1:
            return values
        import torch

        total = torch.from_numpy(np.array(values))
        torch.distributed.all_reduce(total, getattr(torch.distributed.ReduceOp, op))
        return total.numpy()

    def total(self, value: float) -> float:
        return float(self.all_reduce(np.array([value], np.float64))[0])

    def all_gather_bytes(self, data: bytes) -> list[bytes]:
        """Every rank's bytes, in the order of the ranks."""
        return [data] if self.size == 1 else [message.getvalue() for message in self._exchange(BytesIO(data))]

    def all_gather(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Every rank's rows."""
        if self.size == 1:
            return frame
        messages = enumerate(self._exchange(frame.write_ipc(None)))
        return pl.concat([frame if rank == self.rank else pl.read_ipc(message) for rank, message in messages])

    def _exchange(self, own: BytesIO) -> list[BytesIO]:
        """Messages may be tens of megabytes, so they are sent and received in place."""
        import torch

        sizes = self.all_reduce(np.eye(self.size, dtype=np.int64)[self.rank] * own.getbuffer().nbytes).tolist()
        messages = [own if rank == self.rank else BytesIO(bytes(size)) for rank, size in enumerate(sizes)]
        for rank in np.flatnonzero(sizes).tolist():  # torch's all-gather would pad each to the longest
            with messages[rank].getbuffer() as buffer:
                torch.distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank)
        return messages

    def from_leader[Result](self, work: Callable[[], Result], kind: type[Result]) -> Result:
        """The leader alone does the work. The others get its result as JSON, or fail if it does."""
        if not self.leads:
            if not (message := self.all_gather_bytes(b"")[0]).startswith(_DONE):
                raise TopslotError(f"rank 0 failed: {message.decode()}")
            return TypeAdapter(kind).validate_json(message.removeprefix(_DONE))
        try:
            result = work()
        except Exception as error:
            self.all_gather_bytes(str(error).encode(errors="replace"))
            raise
        if self.size > 1:
            self.all_gather_bytes(_DONE + TypeAdapter(kind).dump_json(result, by_alias=True))
        return result

    def ahead[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """As `threads.ahead`, for items that take an exchange to make. Ranks must keep those in one order."""
        return ahead(items) if self.size == 1 else iter(items)

    def shard(self, frame: pl.DataFrame) -> pl.DataFrame:
        """This rank's even share of rows that all ranks hold."""
        return frame if self.size == 1 else frame.gather_every(self.size, self.rank)

    def share_of(self, rows: int) -> int:
        """How many of a frame's first rows are in this rank's shard."""
        return len(range(self.rank, rows, self.size))

    def unshard(self, shard: pl.DataFrame) -> pl.DataFrame:
        """The frame that the ranks' shards came from, in its order."""
        if self.size == 1:
            return shard
        numbered = shard.with_columns(shard_row=pl.int_range(pl.len()) * self.size + self.rank)
        return self.all_gather(numbered).sort("shard_row").drop("shard_row")


ALONE = ProcessGroup()


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join the other ranks if torchrun started this process."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ALONE
        return
    import torch

    torch.distributed.init_process_group("gloo")  # for GPUs too, since ranks exchange weights only once in a part
    try:
        yield ProcessGroup(torch.distributed.get_rank(), torch.distributed.get_world_size())
    finally:
        torch.distributed.destroy_process_group()
