"""Lets one driver use a run directory at a time. The lock of a driver that dies is released."""

import fcntl
import time
from pathlib import Path
from typing import IO

from tausweep.errors import InputError
from tausweep.store.lease import Lease, is_fresh
from tausweep.store.paths import RemotePath, StoragePath

FILE = ".lock"


class _FileLock:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = (folder / FILE).open("ab")

    def take(self) -> bool:
        for _ in range(10):  # `is_held` takes the lock for an instant
            if _try_lock(self.file, fcntl.LOCK_EX):
                return True
            time.sleep(0.1)
        self.close()
        return False

    def check(self) -> None:
        """Do nothing, since a file lock cannot be lost."""

    def close(self) -> None:
        self.file.close()


def hold(folder: StoragePath) -> _FileLock | Lease:
    """Lock a run directory until the returned object is closed."""
    try:
        held = Lease(folder / FILE) if isinstance(folder, RemotePath) else _FileLock(folder)
        if held.take():
            return held
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{folder}: cannot be written ({reason}). Choose another.") from None
    raise InputError(f"{folder}: another run is using it. Wait for that one, or choose another.")


def is_held(folder: StoragePath) -> bool:
    if isinstance(folder, RemotePath):
        return is_fresh(folder / FILE)
    if not (folder / FILE).exists():
        return False
    with (folder / FILE).open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
