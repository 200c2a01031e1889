"""Reads a task of the built-in domain, or of a plug-in's, from its stored definition."""

from collections.abc import Mapping

from tausweep.episode.task import Action, Task
from tausweep.episode.transcript import Json


def read_task(task_id: str, definition: Json, attributes: Mapping[str, str | int]) -> Task:
    return Task(
        task_id,
        definition,
        definition["scenario"],
        frozenset(definition["basis"]),
        tuple(Action(**action) for action in definition["actions"]),
        tuple(definition.get("facts", ())),
        tuple(definition.get("judged", ())),
        attributes,
    )
