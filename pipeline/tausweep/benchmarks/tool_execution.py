"""Keeps a slow or runaway tool from stalling the other episodes of its worker."""

import asyncio
import contextlib
import contextvars
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.episode.interfaces import ToolResult
from tausweep.episode.transcript import Json

T = TypeVar("T")

CPU_SECONDS = 3
TOOL_THREAD = "tausweep-tool"  # the name of each thread that makes one call, and then ends
TIMED_OUT = ToolResult("Error: the tool took too long, and was stopped.", True)
_fork_slots = threading.Semaphore(os.cpu_count() or 1)


def may_hang(name: str, arguments: Json) -> bool:
    """Say whether a model's arguments could keep this read-only tool computing without end."""
    return name == "grep" or (name == "calculate" and "**" in str(arguments))


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine as asyncio.run does, even where a loop is already running, as in Jupyter."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    with contextlib.closing(loop), ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


async def in_thread(function: Callable[[], T]) -> T:
    """Run a function in a new daemon thread, so that a hang blocks no pool and delays no exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            future.set_result(context.run(function))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name=TOOL_THREAD, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_fork(tool: Callable[[], ToolResult]) -> ToolResult:
    """Run a read-only tool in a forked process, since nothing can stop a thread that holds the GIL.

    The limit is on CPU time, so the result does not depend on the machine's load.
    """
    return await in_thread(lambda: _run_forked(tool))


def _run_forked(tool: Callable[[], ToolResult]) -> ToolResult:
    with _fork_slots:
        reading, writing = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            try:
                timers = {signal.SIGPROF, signal.SIGALRM}
                for timer in timers:
                    signal.signal(timer, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, timers)
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
                signal.alarm(120)  # in case the fork caught a lock that another thread held
                with os.fdopen(writing, "wb") as pipe:
                    pickle.dump(tool(), pipe)
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        return TIMED_OUT
    if status or not answer:
        raise EpisodeFault(Reason.TOOL_FAILED, Blame.TOOL, f"the tool ended with status {status}")
    result: ToolResult = pickle.loads(answer)
    return result
