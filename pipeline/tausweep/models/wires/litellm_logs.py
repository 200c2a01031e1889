"""Listens to the logs of LiteLLM and its HTTP client, and keeps them off the terminal."""

import contextlib
import logging
import os
from collections.abc import Iterator
from contextvars import ContextVar

# The statuses that the current task's requests have got. When LiteLLM cannot read a 200, it raises
# what it would for an outage, so only httpx's log of each response shows that one was paid for.
statuses: ContextVar[list[object]] = ContextVar("statuses")


@contextlib.contextmanager
def watching_logs() -> Iterator[None]:
    """Fill `statuses`. LiteLLM's log quotes providers, so drop it unless LITELLM_LOG is set."""
    http, own = logging.getLogger("httpx"), logging.getLogger("LiteLLM")
    level, shown_from = http.level, http.getEffectiveLevel()

    def note(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("HTTP Request") and isinstance(record.args, tuple):
            statuses.get([]).extend(arg for arg in record.args if isinstance(arg, int))
        return record.levelno >= shown_from

    def is_wanted(_: logging.LogRecord) -> bool:
        return "LITELLM_LOG" in os.environ

    http.setLevel(min(shown_from, logging.INFO))
    http.filters.insert(0, note)
    own.addFilter(is_wanted)
    try:
        yield
    finally:
        http.setLevel(level)
        http.removeFilter(note)
        own.removeFilter(is_wanted)
