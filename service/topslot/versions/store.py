"""A folder of immutable model versions, and the pointer that names the current one.

The pointer is a text file. Its first line is the current version; the lines below are the versions
that a rollback returns to. While a second version has a share of the traffic, another file says so.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from topslot.errors import VersionError
from topslot.versions import locks
from topslot.versions.manifest import MANIFEST
from topslot.versions.split import Split

POINTER = "current"
SPLIT = "split.json"
_LOCK = ".lock"
_DRAFT = ".draft-"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class ModelStore:
    """Lists, adds, promotes and removes the versions of one folder. Several processes may use it at once."""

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
        except FileNotFoundError, NotADirectoryError:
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
            with self._locked():
                self._remove_abandoned_drafts()
                stack.callback(folder.with_suffix(_LOCK).unlink, missing_ok=True)
                stack.enter_context(locks.exclusive(folder.with_suffix(_LOCK)))
                folder.mkdir()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield version, folder
            for path in folder.iterdir():
                path.chmod(path.stat().st_mode & 0o444)
                _sync(path)
            _sync(folder)
            folder.rename(self.root / version)
            _sync(self.root)

    def promote(self, version: str, replacing: str | None = None) -> None:
        """With `replacing`, only if that version is still the current one, and is not being compared in a split."""
        with self._locked():
            self.folder(version)
            if replacing and self.current() != replacing:
                raise VersionError(
                    f"{self.current()} was promoted while {version} was being made from {replacing}: run again"
                )
            if replacing and (split := self.split()):
                raise VersionError(
                    f"promoting it would end the split with {split.version}: run `topslot models split --stop` first, "
                    f"or `topslot models promote {version}`"
                )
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
        with self._locked():
            history, version = self.history(), self.previous()
            self._point(history[history.index(version) :])
        return version

    def split(self) -> Split | None:
        """The split in force. One that was set under another current version has ended."""
        try:
            split = msgspec.json.decode((self.root / SPLIT).read_bytes(), type=Split)
        except FileNotFoundError, NotADirectoryError:
            return None
        except msgspec.MsgspecError as error:
            raise VersionError(f"{self.root / SPLIT} is damaged ({error}): run `topslot models split --stop`") from None
        return split if split.control == self.current() else None

    def start_split(self, version: str, share: float, by: str | None = None) -> Split:
        with self._locked():
            split = Split(self.folder().name, self.folder(version).name, share, by)
            if split.version == split.control:
                raise VersionError(f"{version} is the current version: a split needs another one")
            self._replace(SPLIT, msgspec.json.encode(split))
        return split

    def stop_split(self) -> None:
        with self._locked():
            (self.root / SPLIT).unlink(missing_ok=True)

    def prune(self, keep: int) -> list[str]:
        """Remove all but the newest `keep`, the current version, the one before it, a split's and any in use."""
        with self._locked():
            spared = {*self.history()[:2], *([split.version] if (split := self.split()) else [])}
            old = sorted(set(self.versions()[::-1][keep:]) - spared)
            removed = [version for version in old if self._retire(version)]
            self._remove_abandoned_drafts()
            if removed and (history := self.history()):
                self._write_pointer([version for version in history if version not in removed])
        return removed

    def _locked(self) -> AbstractContextManager[None]:
        """One process at a time changes the folder."""
        self.versions()  # says so if there is no such folder
        return locks.exclusive(self.root / _LOCK)

    def _retire(self, version: str) -> bool:
        """Turn a version into an abandoned draft, so that it vanishes at once, unless a process holds it."""
        folder = self.root / version
        with locks.if_free(folder / MANIFEST) as free:
            if free:
                folder.rename(self.root / (_DRAFT + secrets.token_hex(8)))
        return free

    def _remove_abandoned_drafts(self) -> None:
        for draft in {path.with_suffix("") for path in self.root.glob(_DRAFT + "*")}:
            with locks.if_free(draft.with_suffix(_LOCK)) as abandoned:
                if abandoned:
                    shutil.rmtree(draft, ignore_errors=True)  # NFS keeps a file that is still open; next time, then
                    draft.with_suffix(_LOCK).unlink(missing_ok=True)

    def _point(self, history: list[str]) -> None:
        self._write_pointer(history)
        (self.root / SPLIT).unlink(missing_ok=True)

    def _write_pointer(self, history: list[str]) -> None:
        self._replace(POINTER, "".join(f"{version}\n" for version in history).encode())

    def _replace(self, name: str, content: bytes) -> None:
        """Readers see the old file or the new one, whole."""
        pending = self.root / f".{name}"
        pending.write_bytes(content)
        _sync(pending)
        pending.replace(self.root / name)
        _sync(self.root)
