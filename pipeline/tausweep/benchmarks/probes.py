"""Grades made-up episodes, to learn what a task rewards. No model is called."""

import copy
import json
from collections.abc import Sequence
from dataclasses import replace

from tausweep.benchmarks.protocol import HostedDomain, Services
from tausweep.episode.grading import check_episode, passes
from tausweep.episode.task import Action, Task
from tausweep.episode.transcript import Message, ToolCall


async def probe(
    domain: HostedDomain, task: Task, actions: Sequence[Action] = (), says: str = ""
) -> tuple[bool, list[str]]:
    """Whether these actions and words pass every check but the judge's; and the actions' errors."""
    environment = await domain.open(task, "default", Services())
    messages, errors = [Message("assistant", says)], []
    for action in actions:
        messages.append(
            Message(
                action.requestor, None, [ToolCall("", action.name, json.dumps(action.arguments))]
            )
        )
        result = await environment.call(
            action.requestor, action.name, copy.deepcopy(action.arguments)
        )
        if result.error:
            errors.append(f"{action.name}: {result.content}")
    return passes(task, await check_episode(task, domain.rules, messages, environment)), errors


async def with_triviality(domain: HostedDomain, task: Task) -> Task:
    """Add the attribute `trivial`: whether an agent that does and says nothing passes."""
    must_speak = task.needs_judge or ("communicate" in task.basis and any(task.facts))
    trivial = not must_speak and (await probe(domain, task))[0]
    return replace(task, attributes={**task.attributes, "trivial": trivial})
