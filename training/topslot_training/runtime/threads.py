"""Keeping the cores busy. NumPy, SciPy, polars, torch and ONNX Runtime all release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from itertools import count

from threadpoolctl import threadpool_limits

from topslot.cpus import cpu_limit

_cores_are_busy = ContextVar("cores_are_busy", default=False)


def in_parallel[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on every core, reading only a little ahead. The work starts no more threads, as no core is idle."""
    cores = own_cores()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores, initializer=lambda: _cores_are_busy.set(True)) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead[Item](items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made while the caller works on the one before. None must not be among them."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield item


def threads_for(work: int, work_a_thread: int) -> int:
    """How many cores a piece of work is worth. On a busy machine, idle threads mostly wait for each other."""
    return 1 if _cores_are_busy.get() else max(1, min(own_cores(), work // work_a_thread))


def on_cores[Item, Result](work: Callable[[Item], Result], items: Sequence[Item], cores: int) -> list[Result]:
    """Like `map`, with threads that are kept between calls, for work of a millisecond or so. Calls cannot be nested."""
    turns, results = count(), {}

    def work_off() -> None:
        while (index := next(turns)) < len(items):
            results[index] = work(items[index])

    others = [_pool().submit(work_off) for _ in range(1, min(cores, len(items)))]
    work_off()
    for other in others:
        other.result()
    return [results[index] for index in range(len(items))]


@cache
def own_cores() -> int:
    """Ranks on one machine divide its cores."""
    return max(1, cpu_limit() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(own_cores())
