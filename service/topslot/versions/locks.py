"""Locks between the processes that share a models folder.

They lie on regular files, and an exclusive one on a file that is open for writing, since NFS grants no others.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from topslot.versions.manifest import MANIFEST


@contextmanager
def _flock(descriptor: int, mode: int) -> Iterator[None]:
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _open_to_lock(path: Path) -> int:
    """For writing, even if it is one of a version's read-only files. Nothing is written."""
    with suppress(PermissionError):
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    with suppress(PermissionError, FileNotFoundError), ExitStack() as stack:
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWUSR)
        stack.callback(path.chmod, mode)
        return os.open(path, os.O_RDWR)
    return os.open(path, os.O_RDONLY | os.O_CREAT)  # another user's file, which a local disk locks all the same


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for the lock on a file, which is made if need be."""
    with _flock(_open_to_lock(path), fcntl.LOCK_EX):
        yield


@contextmanager
def if_free(path: Path) -> Iterator[bool]:
    """Take the lock on a file if no process has it, and say whether that was so."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_flock(_open_to_lock(path), fcntl.LOCK_EX | fcntl.LOCK_NB))
            free = True
        except BlockingIOError:
            free = False
        yield free


@contextmanager
def held(version: Path) -> Iterator[None]:
    """Keep `prune` away from a version's folder. It only reads, so the folder may be read-only."""
    with _flock(os.open(version / MANIFEST, os.O_RDONLY), fcntl.LOCK_SH):
        yield
