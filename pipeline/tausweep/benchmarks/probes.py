"""Grades made-up episodes, to learn what a task rewards. No model is called."""

import contextlib
import copy
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tausweep.benchmarks.protocol import HostedDomain, Services
from tausweep.episode.grading import check_episode, passes
from tausweep.episode.task import Action, Task
from tausweep.episode.transcript import Message, ToolCall

# Many tools report a failure as their result: "Error: ...", "Failed to ..." or {"error": "..."}.
_ERROR_TEXT = re.compile(r"""\W*(error(\s*[:!-]| \w+ing\b|["']: ["'{]+\w)|failed to\b)""", re.I)


class FailedAction(NamedTuple):
    """An action that raised an error, or returned one as text."""

    name: str
    result: str
    writes: bool

    def __str__(self) -> str:
        return f"{self.name}: {self.result}"


async def probe(
    domain: HostedDomain, task: Task, actions: Sequence[Action] = (), says: str = ""
) -> tuple[bool, list[FailedAction]]:
    """Grade an episode in which the agent says `says` and these actions are taken.

    Return whether it passes every check but the judge's, and the actions that failed.
    """
    messages, failed = [Message("assistant", says)], []
    with contextlib.closing(await domain.open(task, "default", Services())) as environment:
        for action in actions:
            call = ToolCall("", action.name, json.dumps(action.arguments))
            messages.append(Message(action.requestor, None, [call]))
            arguments = copy.deepcopy(action.arguments)
            text, error = await environment.call(action.requestor, action.name, arguments)
            if error or _ERROR_TEXT.match(text or ""):
                failed.append(FailedAction(action.name, text, environment.writes(action.name)))
        spoken = domain.runner("default").spoken(messages)
        return passes(task, await check_episode(task, messages, spoken, environment)), failed


async def probe_solution(domain: HostedDomain, task: Task) -> tuple[bool, list[FailedAction]]:
    """Grade an episode that follows the task's own solution."""
    return await probe(domain, task, task.actions, " ".join(task.facts))


async def with_triviality(domain: HostedDomain, task: Task) -> Task:
    """Add the attribute `trivial`: whether an agent that does and says nothing passes."""
    must_speak = task.needs_judge or ("communicate" in task.basis and any(task.facts))
    trivial = not must_speak and (await probe(domain, task))[0]
    return replace(task, attributes={**task.attributes, "trivial": trivial})


@dataclass
class AuditFindings:
    """The tasks of a domain that reward no skill or fail their own solution, as shares and ids.

    A task with judged assertions never counts as passed, since no judge is asked.
    """

    benchmark: str
    domain: str
    tasks: int
    do_nothing: float = 0.0
    recite: float = 0.0
    oracle: float = 0.0  # takes the judge's approval for granted
    do_nothing_passes: list[str] = field(default_factory=list)
    recite_passes: list[str] = field(default_factory=list)
    only_the_judge_decides: list[str] = field(default_factory=list)
    oracle_fails: list[str] = field(default_factory=list)
    raising_actions: dict[str, list[str]] = field(default_factory=dict)  # or returning an error
