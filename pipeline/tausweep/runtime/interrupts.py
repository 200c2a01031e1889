"""Treats Ctrl-C, SIGTERM and SIGHUP alike: each stops the work, and none stops its saving."""

import atexit
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Interrupt:
    """Says whether a signal has come. An Event would not do, since a handler must take no lock."""

    received: bool = False
    ends_process: bool = False  # the handler then stays, since only the exit is left to do


_open: list[Interrupt] = []  # for each block that the main thread is in; nested ones share theirs


@contextlib.contextmanager
def catching_interrupts(react: Callable[[], None] = lambda: None) -> Iterator[Interrupt]:
    """Turn the signals into a flag and a call of `react`, so that none lands inside a write.

    If one has come, KeyboardInterrupt is raised when the block ends. Only the main thread is ever
    interrupted.
    """
    if threading.current_thread() is not threading.main_thread():
        yield Interrupt()
        return
    interrupt = _open[-1] if _open else Interrupt()

    def handle(*_: object) -> None:
        interrupt.received = True
        if _open:
            react()

    before = {number: signal.getsignal(number) for number in SIGNALS}
    if before[signal.SIGHUP] is signal.SIG_IGN:  # as under `nohup`
        del before[signal.SIGHUP]
    _open.append(interrupt)
    try:
        for number in before:
            signal.signal(number, handle)
        yield interrupt
    finally:
        _open.pop()
        if _open or not (interrupt.received and interrupt.ends_process):
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
    if interrupt.received:
        raise KeyboardInterrupt


def interruptible() -> contextlib.AbstractContextManager[Interrupt]:
    """Have each signal raise KeyboardInterrupt at once, unless one is being handled already."""
    return catching_interrupts(_raise_once)


@contextlib.contextmanager
def interruptible_process() -> Iterator[None]:
    """Do as `interruptible` does, for a whole program. No signal changes its exit afterwards."""
    with interruptible() as interrupt:
        interrupt.ends_process = True
        try:
            yield
        finally:
            for number in SIGNALS:  # Python drops its handlers while it shuts down
                atexit.register(signal.signal, number, signal.SIG_IGN)


def interrupted() -> bool:
    """Say whether a signal has come in the block of `catching_interrupts` that is open."""
    return any(interrupt.received for interrupt in _open)


def _raise_once() -> None:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if not error:
        raise KeyboardInterrupt
