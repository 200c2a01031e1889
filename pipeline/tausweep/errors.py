"""The errors that reach a user, and help in wording them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave is wrong. The message names it, and the fix."""


class RunError(RuntimeError):
    """The run cannot go on. What it has stored stays valid, and the same command resumes it."""


class InternalError(RuntimeError):
    """tausweep's own code failed in another process. The message holds its traceback."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Name the closest choice, or list the choices if none is close."""
    known = list(choices)
    if close := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean {close[0]!r}?"
    more = f", and {len(known) - 20} more" if len(known) > 20 else ""
    return f"Choose from: {', '.join(known[:20])}{more}." if known else "There are none."
