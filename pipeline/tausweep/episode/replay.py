"""Runs a transcript's tool calls again, to reach the state in which it ended."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from tausweep.episode.conversation import run_tool
from tausweep.episode.installation import without_installation
from tausweep.episode.interfaces import Environment
from tausweep.episode.records import Difference
from tausweep.episode.task import THINK_TOOL
from tausweep.episode.transcript import Message

_EXCERPT = 200


async def replay(
    messages: Sequence[Message],
    start: int,
    environment: Environment,
    replays: Callable[[str], bool],
) -> list[Difference]:
    """Replay the calls from message `start` on, and return each result that has changed."""
    differences = []
    for turn, message in list(enumerate(messages))[start:]:
        for place, call in enumerate(message.tool_calls, turn + 1):
            if message.role == "tool" or call.name == THINK_TOOL or not replays(call.name):
                continue
            now, _ = await run_tool(environment, message.role, call)
            answered = place < len(messages) and messages[place].role == "tool"
            stored = messages[place].content if answered else None
            if stored is None or not same_result(stored, now):
                path = f"messages[{place}] {call.name}"
                differences.append(Difference(path, *_excerpts(stored or "", now)))
    return differences


def same_result(stored: str, now: str) -> bool:
    """Compare two results of a tool, apart from their layout as JSON and their installation."""
    return stored == now or bool(_parsed(stored) == _parsed(now))


def _excerpts(stored: str, now: str) -> tuple[str, str]:
    """Return a piece of both results, from just before the first character that differs."""
    stored, now = without_installation(stored), without_installation(now)
    unequal = (n for n, (old, new) in enumerate(zip(stored, now, strict=False)) if old != new)
    start = max(next(unequal, 0) - 40, 0)
    return json.dumps(stored[start:][:_EXCERPT]), json.dumps(now[start:][:_EXCERPT])


def _parsed(result: str) -> Any:
    try:
        return _in_texts(json.loads(result, parse_constant=str))
    except (ValueError, RecursionError):
        return without_installation(result)


def _in_texts(value: Any, is_error: bool = False) -> Any:
    """Apply `without_installation` to each text of a JSON value."""
    if isinstance(value, dict):
        return {key: _in_texts(item, is_error or key == "error") for key, item in value.items()}
    if isinstance(value, list):
        return [_in_texts(item, is_error) for item in value]
    return without_installation(value, is_error) if isinstance(value, str) else value
