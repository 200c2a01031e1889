"""Turns a job's file of tasks into a domain's tasks, or names the task and field that are wrong."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from tausweep.benchmarks.own.document import read_document
from tausweep.benchmarks.own.fields import BadField, Format
from tausweep.benchmarks.protocol import OWN_SPLIT, HostedDomain
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.errors import InputError

MAX_TASKS = 100_000


def read_own_tasks(domain: HostedDomain, path: str) -> tuple[list[Task], list[str]]:
    """Return the tasks of a file, and the keys in it that the domain's format has no use for."""
    schema = domain.task_schema()
    known = set(_keys_in(schema))
    tasks: dict[str, Task] = {}
    notes: dict[str, None] = {}
    try:
        for position, fields in enumerate(_listed(read_document(path))):
            given = fields.get("id") if isinstance(fields, dict) else None
            name = f"task {given:.200}" if isinstance(given, str) else f"entry {position + 1}"
            if not isinstance(fields, dict):
                raise InputError(f"has a bad {name}: it must be a mapping of a task's fields.")
            unused = [key for key in fields if key not in schema["properties"]]
            unused = [key for key in unused if _is_note(key, fields[key], known)]
            notes |= dict.fromkeys(unused)
            try:
                read = Format(schema).read({k: v for k, v in fields.items() if k not in unused})
                task = _make_task(domain, read, position)
                if task.id in tasks:
                    raise BadField("id", "an earlier task has it too. Give each its own.")
            except BadField as bad:
                raise InputError(f"has a bad {name}: {bad.path}: {bad.problem}") from None
            tasks[task.id] = task
    except InputError as error:
        raise InputError(f"tasks: {path} {error}") from None
    return list(tasks.values()), list(notes)


def _listed(document: Any) -> Sequence[Any]:
    """Return the tasks of a list, of a mapping with the key `tasks`, or of a file of one task."""
    if isinstance(document, dict):
        document = document.get("tasks", [document])
    if not document or not isinstance(document, list):
        raise InputError("holds no list of tasks.")
    if len(document) > MAX_TASKS:
        raise InputError(f"holds more than the limit of {MAX_TASKS:,} tasks.")
    return document


def _make_task(domain: HostedDomain, fields: Json, position: int) -> Task:
    task_id = fields.get("id", str(position))  # τ-bench's tasks are known by their position
    if not task_id.strip():
        raise BadField("id", "is blank. Give the task a name.")
    try:
        return domain.parse(task_id, domain.own_definition(fields), {"split": OWN_SPLIT})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise BadField(".".join(map(str, first["loc"])), f"{first['msg']}.") from None


def _is_note(key: str, value: Any, known: set[str]) -> bool:
    """Say whether an unknown key is its author's note, and not a misspelt or misplaced field."""
    inner = value if isinstance(value, list) else [value]
    held = {name for each in inner if isinstance(each, dict) for name in each}
    close = difflib.get_close_matches(key.lower().strip(), known, cutoff=0.75)
    return value is not None and not close and not held & known


def _keys_in(schema: Json) -> Iterator[str]:
    """Yield the keys of a format that bear on how a task is played or graded."""
    yield from schema["properties"]
    for name, part in schema.get("$defs", {}).items():
        if name.startswith(("User", "Structured", "Evaluation", "Initial", "Action")):
            yield from part.get("properties", ()) if not name.endswith("Message") else ()
