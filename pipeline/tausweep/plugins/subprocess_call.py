"""Runs a function of ours in a fresh process, so that the caller never imports a source."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from tausweep.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")


def apart(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function` in a new interpreter. Its InputError is raised here."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((function, args, kwargs)),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        errors = done.stderr.decode(errors="replace")
        last = errors.strip().rpartition("\n")[2]
        last = last or f"exit status {done.returncode}"
        raise InputError(f"source: its code failed: {last}{_own_line(errors)}")
    answer: T | InputError = pickle.loads(done.stdout)
    if isinstance(answer, InputError):
        raise answer
    return answer


def _own_line(trace: str) -> str:
    """The last place in a traceback that is neither ours nor a library's."""
    others = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    places = re.findall(r'File "(.+)", line (\d+)', trace)
    own = [f" ({file}, line {line})" for file, line in places if not file.startswith(others)]
    return own[-1] if own else ""


def _serve() -> None:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the source prints stays out of the answer
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    try:
        answer = function(*args, **kwargs)
    except InputError as error:
        answer = error
    with channel:
        pickle.dump(answer, channel)


if __name__ == "__main__":
    _serve()
