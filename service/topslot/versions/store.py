"""A folder of immutable model versions, and the pointer that names the current one.

The pointer is a text file. Its first line is the current version; the lines below are the versions
that a rollback returns to.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from topslot.errors import VersionError
from topslot.versions.manifest import MANIFEST

POINTER = "current"
_DRAFT = ".draft-"


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_unless_held(folder: Path) -> bool:
    """Servers hold a lock on the version that they use, and writers on their draft."""
    try:
        with locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder.rename(folder.with_name(_DRAFT + secrets.token_hex(8))))
    except (BlockingIOError, FileNotFoundError):
        return False
    return True


class ModelStore:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)

    def versions(self) -> list[str]:
        """Oldest first."""
        if not self.root.is_dir():
            raise VersionError(f"there is no folder {self.root}: `topslot train --models` makes one")
        return sorted(path.parent.name for path in self.root.glob(f"[!.]*/{MANIFEST}"))

    def history(self) -> list[str]:
        """The current version, then those that were current before it."""
        try:
            return (self.root / POINTER).read_text(errors="replace").split()
        except (FileNotFoundError, NotADirectoryError):
            return []

    def current(self) -> str | None:
        return next(iter(self.history()), None)

    def folder(self, version: str | None = None) -> Path:
        """The folder of a version, by default the current one."""
        known = self.versions()
        version = version or self.current()
        if version is None:
            advice = "run `topslot models promote`" if known else "run `topslot train`"
            raise VersionError(f"{self.root} has no current version: {advice}")
        if version not in known:
            raise VersionError(f"{self.root} has no version {version}: see `topslot models list`")
        return self.root / version

    @contextmanager
    def draft(self) -> Iterator[tuple[str, Path]]:
        """A new version's name and a folder to write it in. It appears whole on success, or not at all."""
        version = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + secrets.token_hex(2)
        folder = self.root / (_DRAFT + version)
        self.root.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with locked(self.root):
                for abandoned in self.root.glob(_DRAFT + "*"):
                    _remove_unless_held(abandoned)
                folder.mkdir()
                stack.enter_context(locked(folder, fcntl.LOCK_SH))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield version, folder
            for path in folder.iterdir():
                path.chmod(0o444)
                _sync(path)
            _sync(folder)
            folder.rename(self.root / version)
            _sync(self.root)

    def promote(self, version: str) -> None:
        with locked(self.root):
            self.folder(version)
            self._point([version, *(name for name in self.history() if name != version)])

    def previous(self) -> str:
        """The version that a rollback returns to."""
        known = self.versions()
        for version in self.history()[1:]:
            if version in known:
                return version
        raise VersionError(
            f"{self.root / POINTER} names no earlier version, so there is nothing to roll back to: "
            "choose one with `topslot models list` and `promote`"
        )

    def rollback(self) -> str:
        with locked(self.root):
            history, version = self.history(), self.previous()
            self._point(history[history.index(version) :])
        return version

    def prune(self, keep: int) -> list[str]:
        """Remove all but the newest `keep`, the current version, the one before it and any in use."""
        versions = self.versions()
        with locked(self.root):
            old = sorted(set(versions[::-1][keep:]) - set(self.history()[:2]))
            return [version for version in old if _remove_unless_held(self.root / version)]

    def _point(self, history: list[str]) -> None:
        pending = self.root / f".{POINTER}"
        pending.write_text("".join(f"{version}\n" for version in history))
        _sync(pending)
        pending.replace(self.root / POINTER)
        _sync(self.root)
