"""Checks a task from a job's file against the tools and the database of a domain of `tau2`."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, PydanticUserError

from tausweep.benchmarks.own.fields import BadField, Format, parameters_of, read_call
from tausweep.benchmarks.tau2.worlds import World, WorldFactory
from tausweep.episode.transcript import Json
from tausweep.errors import suggest

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


class TaskChecker:
    """Finds the names and values that upstream would pass over, or fail on in a paid episode."""

    def __init__(self, worlds: WorldFactory) -> None:
        toolkits = World(worlds.template(False)).toolkits()
        self.toolkits = {"user" if prefix else "assistant": kit for prefix, kit in toolkits.items()}
        self.tools: dict[str, Json] = {"assistant": {}, "user": {}}
        self.functions: dict[str, Json] = {"assistant": {}, "user": {}}
        for side, kit in self.toolkits.items():
            offered = parameters_of([tool.openai_schema for tool in kit.get_tools().values()])
            methods = inspect.getmembers(type(kit), inspect.isfunction)
            self.functions[side] = {name: _parameters(getattr(kit, name)) for name, _ in methods}
            self.tools[side] = {n: _parameters(tool) for n, tool in kit.tools.items()} | offered

    def check(self, fields: Json) -> None:
        """Raise BadField for the first mistake. Arguments are given their types in place."""
        for path, action in _entries(fields, "evaluation_criteria", "actions"):
            self._check_action(action, path)
        calls = (
            *_entries(fields, "evaluation_criteria", "env_assertions"),
            *_entries(fields, "initial_state", "initialization_actions"),
        )
        for path, call in calls:
            read_call(call, ("func_name", "arguments"), self.functions[call["env_type"]], path)
        for number, name in enumerate(fields.get("user_tools") or ()):
            if name not in self.tools["user"]:
                fix = suggest(name, self.tools["user"])
                raise BadField(f"user_tools.{number}", f"the customer has no {name!r}. {fix}")
        data = (fields.get("initial_state") or {}).get("initialization_data") or {}
        for key, side in (("agent_data", "assistant"), ("user_data", "user")):
            database = getattr(self.toolkits.get(side), "db", None)
            if data.get(key) and isinstance(database, BaseModel):
                path = f"initial_state.initialization_data.{key}"
                data[key] = _update_format(type(database)).read(data[key], path)

    def _check_action(self, action: Json, path: str) -> None:
        name, side = action["name"], action.get("requestor", "assistant")
        other = "user" if side == "assistant" else "assistant"
        if name not in self.tools[side] and name in self.tools[other]:
            problem = f"{name} is a tool of the {other}. Write `requestor: {other}`."
            raise BadField(f"{path}.requestor", problem)
        compared = action.get("compare_args")
        read_call(action, ("name", "arguments"), self.tools[side], path, compared is not None)
        known = self.tools[side][name].get("properties", {})
        for argument in compared or ():
            if argument not in known:
                problem = f"{name} takes no {argument!r}. {suggest(argument, known)}"
                raise BadField(f"{path}.compare_args", problem)


def _entries(fields: Json, section: str, key: str) -> Iterator[tuple[str, Json]]:
    for number, entry in enumerate((fields.get(section) or {}).get(key) or ()):
        yield f"{section}.{key}.{number}", entry


def _parameters(function: Any) -> Json:
    """Return a schema for the parameters of a method that no model is offered."""
    every = inspect.signature(function).parameters.values()
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def kind(parameter: inspect.Parameter) -> Json:
        name = _TYPES.get(str(getattr(parameter.annotation, "__name__", parameter.annotation)))
        return {"type": [name, "null"] if parameter.default is None else name}

    return {
        "properties": {p.name: kind(p) for p in named},
        "required": [p.name for p in named if p.default is p.empty],
        "additionalProperties": any(p.kind is p.VAR_KEYWORD for p in every),
    }


@functools.cache
def _update_format(database: type[BaseModel]) -> Format:
    try:
        return Format(database.model_json_schema(), partial=True)
    except PydanticUserError:  # it has a field that JSON Schema cannot describe
        return Format({})
