"""Where training runs, and on how many threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from topslot.errors import ConfigError


def pick_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if name.partition(":")[0] != "cuda":
        raise ConfigError(f"there is no device `{name}`; choose cpu or cuda")
    if not torch.cuda.is_available():
        raise ConfigError("--device cuda needs a GPU and a CUDA build of torch, and this machine lacks one of them")
    device = torch.device(name if ":" in name else f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
    torch.cuda.set_device(device)
    return device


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
