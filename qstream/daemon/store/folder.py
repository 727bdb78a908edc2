"""The state folder, which one process at a time may write."""

import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from qstream.core.errors import DISK_FAULTS


class FolderInUseError(OSError):
    """Another process holds the folder's lock."""


class UnwritableFolderError(OSError):
    """The disk is at fault, or the folder's rights. What is in it may still be read."""


class Folder:
    """Locked from `claim` until `close`, or until the process dies."""

    def __init__(self, path: Path, lock: str = "lock") -> None:
        self.path, self._lock = path, path / lock
        self._descriptor: int | None = None
        self._claiming = threading.Lock()

    def claim(self) -> None:
        """Make and lock the folder, unless that is done and it is still in place."""
        lock = self._lock
        with self._claiming:
            if self._descriptor is not None and inode(lock) == os.fstat(self._descriptor).st_ino:
                return
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not lock.exists():
                    self.create(lock)
                descriptor = os.open(lock, os.O_WRONLY)
            except OSError as error:
                cause = f"can't keep state in {self.path}: {error.strerror}"
                if error.errno in DISK_FAULTS or self.path.is_dir():
                    raise UnwritableFolderError(cause) from None
                raise OSError(f"{cause}; set state.directory") from None
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                raise FolderInUseError(
                    f"another daemon keeps its checkpoints in {self.path}; set state.directory"
                ) from None
            self.close()
            self._descriptor = descriptor

    def create(self, path: Path) -> None:
        """Make a private file. Even if root makes it, it is the folder's owner's."""
        path.touch(0o600)
        if os.geteuid() == 0:
            folder = self.path.stat()
            with suppress(PermissionError):
                os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def damaged_name(path: Path) -> Path:
    """Where something damaged is set aside, never to be touched again."""
    return path.with_name(f"{path.name}.damaged-{time.time_ns()}")
