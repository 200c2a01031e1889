"""Names the writes that a failed episode left out, got wrong or added."""

import re
from collections.abc import Callable, Sequence

from tausweep.episode.records import Check
from tausweep.episode.task import Action
from tausweep.episode.transcript import Message, ToolCall

_READ_ONLY_PREFIX = re.compile(
    "calculate|can_|check_|done|find_|get_|grep|kb_|list_|run_speed_test|search_|shell|think"
    "|transfer_to_"
)


def named_like_a_write(tool: str) -> bool:
    """Guess from its name whether a tool writes, for sources and files that do not say."""
    return not _READ_ONLY_PREFIX.match(tool.lower())


def check_writes(
    actions: Sequence[Action],
    messages: Sequence[Message],
    failed: Sequence[str],
    writes: Callable[[str], bool],
) -> list[Check]:
    """Return a failed check for each write that is wrong, missing or extra.

    These checks explain a failure, and never count toward the reward. `failed` holds the kinds of
    check that cost the reward. A reference write is wrong if its tool ran with other arguments, and
    otherwise missing. An extra write is listed only if the database check failed.
    """
    if not {"database", "assertion"} & set(failed):
        return []
    made = [call for call in _successful_calls(messages) if writes(call.name)]
    unmet = []
    for action in (action for action in actions if writes(action.name)):
        if same := next((c for c in made if action.is_met_by(c.name, c.parsed())), None):
            made.remove(same)
        else:
            unmet.append(action.name)
    checks = []
    for name in unmet:
        if other := next((call for call in made if call.name == name), None):
            made.remove(other)
        checks.append(Check("write", name, False, "wrong" if other else "missing"))
    if "database" in failed:
        checks += [Check("write", call.name, False, "extra") for call in made]
    return checks


def _successful_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """Return the calls whose result was not an error. Results follow their calls in order."""
    errors = {place for place, message in enumerate(messages) if message.error}
    return [
        call
        for turn, message in enumerate(messages)
        for place, call in enumerate(message.tool_calls, turn + 1)
        if place not in errors
    ]
