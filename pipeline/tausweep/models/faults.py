"""Classifies the ways in which a call fails, alike for every wire."""

import email.utils
import re
import time
from collections.abc import Mapping

from tausweep.episode.faults import Reason

TRANSIENT = (Reason.RATE_LIMITED, Reason.OUTAGE)  # worth another try
FATAL = (Reason.UNAUTHORIZED, Reason.UNKNOWN_MODEL, Reason.NO_CREDIT)  # no call will get through
LONGEST_PAUSE = 3600.0

_OVERFLOW = re.compile(
    r"context_?length_?exceeded|ContextWindowExceeded|maximum context (length|limit)"
    r"|exceeds? (the )?(available |model's )?context (size|limit|window)|prompt is too long"
    r"|longer than the (model's context|maximum model) length|input is too long"
    r"|exceeds the maximum number of tokens|input tokens exceed",
    re.I,
)
_USER_FIRST = re.compile(
    r"first (non-system )?message.{0,40}\buser\b|(start|begin) with (a |the )?.?user"
    r"|roles must alternate|at least one (user |non-system )?message|no user query found",
    re.I,
)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance is too low", re.I
)
_NO_MODEL = re.compile(r"model_not_found|invalid model|not a valid model|unknown model", re.I)


class ProviderFault(Exception):
    """One request got no answer that could be read as a reply."""

    def __init__(
        self, reason: Reason, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.headers = headers or {}
        self.retry_after = _retry_after(self.headers)


class WantsUserFirst(ProviderFault):
    """The provider rejects a conversation that does not open with a user's message."""


def classify(status: int, text: str, headers: Mapping[str, str]) -> ProviderFault:
    """Say what an error response means. `headers` must have lower-case names, or ignore case."""
    reason = Reason.REJECTED
    if status == 402 or _NO_CREDIT.search(text):
        reason = Reason.NO_CREDIT
    elif status == 429:
        reason = Reason.RATE_LIMITED
    elif status == 401:
        reason = Reason.UNAUTHORIZED
    elif _OVERFLOW.search(text):
        reason = Reason.CONTEXT_OVERFLOW
    elif _USER_FIRST.search(text):
        return WantsUserFirst(reason, f"HTTP {status}: {text}", headers)
    elif status == 404 or _NO_MODEL.search(text):
        reason = Reason.UNKNOWN_MODEL
    elif status in (408, 409) or status >= 500:
        reason = Reason.OUTAGE
    return ProviderFault(reason, f"HTTP {status}: {text}", headers)


def number(headers: Mapping[str, str], name: str) -> float | None:
    text = headers.get(name, "").strip()
    return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = number(headers, "retry-after")
    if (milliseconds := number(headers, "retry-after-ms")) is not None:
        seconds = milliseconds / 1000
    elif date := email.utils.parsedate_tz(headers.get("retry-after", "")):
        seconds = max(email.utils.mktime_tz(date) - time.time(), 0)
    return None if seconds is None else min(seconds, LONGEST_PAUSE)
