"""Reads a task in the original τ-bench's format, without any of upstream's code."""

from collections.abc import Mapping

from tausweep.episode.task import Action, Task
from tausweep.episode.transcript import Json


def read_task(task_id: str, definition: Json, attributes: Mapping[str, str | int]) -> Task:
    return Task(
        id=task_id,
        definition=definition,
        scenario=definition["instruction"],
        basis=frozenset(("database", "communicate")),
        actions=tuple(Action(action["name"], action["kwargs"]) for action in definition["actions"]),
        facts=tuple(definition["outputs"]),
        attributes=attributes,
    )
