"""Locks a run directory in object storage, which has no locks, by renewing a file in it."""

import contextlib
import json
import secrets
import threading
import time

from tausweep.errors import RunError
from tausweep.store.paths import RemotePath

RENEW_EVERY = 2.0
EXPIRY = 12.0  # seconds without a renewal, after which its driver is taken for dead
SETTLE = 1.0  # seconds to wait after taking it: of two drivers that write at once, the later wins


def _read(path: RemotePath) -> tuple[str, float] | None:
    """Return the holder, and the time on the holder's clock at the last renewal."""
    try:
        holder, at = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return holder, at


def is_fresh(path: RemotePath) -> bool:
    return (seen := _read(path)) is not None and time.time() - seen[1] < EXPIRY


class Lease:
    def __init__(self, path: RemotePath) -> None:
        self.path = path
        self._holder = secrets.token_hex(8)
        self._closed = threading.Event()
        self._renewing = threading.Lock()
        self._renewed = 0.0
        self._lost = False

    def take(self) -> bool:
        """Take the lease, unless another driver holds it.

        Clocks may differ, so another driver's lease expires only once it is seen not to change.
        """
        seen, deadline = _read(self.path), time.monotonic() + EXPIRY
        while seen and time.monotonic() < deadline:
            time.sleep(RENEW_EVERY / 2)
            if (now := _read(self.path)) and now != seen:
                return False
            seen = now
        self._write()
        time.sleep(SETTLE)
        self._renew()
        if not self._lost:
            threading.Thread(target=self._keep_renewing, daemon=True).start()
        return not self._lost

    def _write(self) -> None:
        started = time.time()
        self.path.write_bytes(f'["{self._holder}", {started:.3f}]'.encode())  # a fixed length
        self._renewed = started

    def _renew(self) -> None:
        with self._renewing:
            self._lost = self._lost or (_read(self.path) or [None])[0] != self._holder
            if not self._lost and not self._closed.is_set():
                self._write()

    def _keep_renewing(self) -> None:
        while not self._closed.wait(RENEW_EVERY):
            with contextlib.suppress(OSError):  # `check` decides whether that matters
                self._renew()

    def check(self) -> None:
        """Raise RunError if the lease is lost.

        Call it before a write, since a driver that stalled may have been replaced meanwhile.
        """
        if time.time() - self._renewed > EXPIRY / 2:
            self._renew()
        if self._lost:
            raise RunError(f"{self.path.parent}: another run has taken it over, so this one stops.")

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(OSError):
            self._renew()
            if not self._lost:
                self.path.unlink()
