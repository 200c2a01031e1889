"""Environment variables for code that takes its settings in no other way.

tausweep passes keys and settings as values. Ray, LiteLLM and a lab's plug-in read `os.environ`,
so they get theirs there while they run, and the caller's own values are put back afterwards.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping

_lock = threading.Lock()
_active: dict[object, Mapping[str, str]] = {}
_replaced: dict[str, str | None] = {}  # the caller's values, with None for one that was not set


@contextlib.contextmanager
def temporary_variables(changes: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the length of a block. Blocks in several threads may end in any order."""
    with _lock:
        _replaced.update({name: os.environ.get(name) for name in changes.keys() - _replaced})
        _active[block := object()] = changes
        os.environ.update(changes)
    try:
        yield
    finally:
        with _lock:
            for name in _active.pop(block):
                others = [other[name] for other in _active.values() if name in other]
                if (value := others[-1] if others else _replaced.pop(name)) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def callers_variables() -> dict[str, str]:
    """Return the environment as the caller set it, without any temporary variable."""
    with _lock:
        return {name: value for name, value in (os.environ | _replaced).items() if value}
