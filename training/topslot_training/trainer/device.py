"""Where training runs, and on how many threads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from topslot.errors import ConfigError


def pick_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if not (named := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise ConfigError(f"there is no device `{name}`; choose cpu, cuda, or a GPU by its number, as in cuda:1")
    if not torch.cuda.is_available():
        raise ConfigError("--device cuda needs a GPU and a CUDA build of torch, and this machine lacks one of them")
    number, count = int(named[1] or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if number >= count:
        raise ConfigError(f"there is no GPU number {number}; this machine has {count}, counted from 0")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


@contextmanager
def contained() -> Iterator[None]:
    """Leaves the caller's random state and thread counts as they were.

    Meanwhile torch and BLAS have one thread each, since the work is divided among the cores above them.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]), threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)
