"""Lets one driver use a run directory at a time. The lock of a driver that dies is released."""

import errno
import fcntl
import os
import time
from pathlib import Path
from typing import IO

from tausweep.errors import InputError, RunError
from tausweep.store.lease import Lease, is_fresh
from tausweep.store.paths import RemotePath, StoragePath

FILE = ".lock"


class _FileLock:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._path = folder, folder.absolute() / FILE
        self.file = self._path.open("ab")
        self._directory = os.open(folder, os.O_RDONLY)  # while it is open, its inode is not reused
        self._is_lost = False

    def take(self) -> bool:
        for _ in range(10):  # `is_held` takes the lock for an instant
            if _try_lock(self.file, fcntl.LOCK_EX):
                return True
            time.sleep(0.1)
        return False

    def check(self) -> None:
        """Raise RunError if the directory has gone. A lock file that has gone is made again."""
        if not _is_at(self._directory, self._path.parent):
            raise RunError(
                f"{self.folder}: was moved or deleted during the run. If it was moved, the same "
                "command resumes it in its new place."
            )
        if not _is_at(self.file.fileno(), self._path):
            with self.file:
                self.file = self._path.open("ab")
            self._is_lost = not self.take()
        if self._is_lost:
            raise RunError(f"{self.folder}: another run has taken it over, so this one stops.")

    def close(self) -> None:
        if not self.file.closed:
            self.file.close()
            os.close(self._directory)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def hold(folder: StoragePath) -> _FileLock | Lease:
    """Lock a run directory until the returned object is closed."""
    try:
        held = Lease(folder / FILE) if isinstance(folder, RemotePath) else _FileLock(folder)
        if held.take():
            return held
        held.close()
    except OSError as error:
        reason = f"{FILE} is a folder" if error.errno == errno.EISDIR else error.strerror or error
        raise InputError(f"{folder}: cannot be written ({reason}). Choose another.") from None
    raise InputError(f"{folder}: another run is using it. Wait for that one, or choose another.")


def is_held(folder: StoragePath) -> bool:
    if isinstance(folder, RemotePath):
        return is_fresh(folder / FILE)
    if not (folder / FILE).is_file():
        return False
    with (folder / FILE).open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
