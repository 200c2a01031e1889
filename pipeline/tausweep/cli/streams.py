"""Lets a command go on, and keep its exit status, when nobody is left to read what it prints."""

import errno
import io
import sys
from typing import Any, TextIO


class _Output(io.FileIO):
    """Drops what is written to a terminal that is gone, or to a pipe that was closed."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Results that a full disk cuts short are an error. Progress and warnings are not.
            if self.fileno() == 1 and error.errno not in (errno.EIO, errno.EPIPE):
                raise
            return len(data)


def outlive_readers() -> None:
    """Replace the process's standard output and error, unless a caller has redirected them."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout = _reopen(sys.__stdout__, "replace")  # not every locale has τ, − or ±
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = _reopen(sys.__stderr__, "backslashreplace")


def _reopen(stream: TextIO, errors: str) -> TextIO:
    buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, errors, line_buffering=True)
