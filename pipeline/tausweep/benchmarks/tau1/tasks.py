"""Reads a task in the original τ-bench's format, without any of upstream's code."""

from collections.abc import Mapping

from tausweep.episode.task import Action, Task
from tausweep.episode.transcript import Json

RESPOND = "respond"  # an action that speaks to the customer, and is no tool


def read_task(task_id: str, definition: Json, attributes: Mapping[str, str | int]) -> Task:
    calls = (action for action in definition["actions"] if action["name"] != RESPOND)
    return Task(
        id=task_id,
        definition=definition,
        scenario=definition["instruction"],
        basis=frozenset(("database", "communicate")),
        actions=tuple(Action(action["name"], action["kwargs"]) for action in calls),
        facts=tuple(definition["outputs"]),
        attributes=attributes,
    )
