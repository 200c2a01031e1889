"""Makes schemas for a domain's tools, and calls the tools with a model's arguments."""

import inspect
import json
from typing import Any, NamedTuple, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from tausweep.benchmarks.kit.domain import Domain, Refused
from tausweep.episode.interfaces import ToolResult
from tausweep.episode.task import tool_schema
from tausweep.episode.transcript import Json, Speaker


class Tool(NamedTuple):
    name: str
    owner: Speaker
    writes: bool
    parameters: type[BaseModel]
    schema: Json

    def use(self, world: Domain, arguments: Json) -> ToolResult:
        try:
            checked = self.parameters.model_validate(arguments)
        except ValidationError as invalid:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            return ToolResult(f"Error: {'; '.join(problems)}", True)
        try:
            result = getattr(world, self.name)(**dict(checked))
        except Refused as refusal:
            return ToolResult(f"Error: {refusal}", True)
        if result is None or isinstance(result, str):
            return ToolResult(result or "Done.", False)
        return ToolResult(json.dumps(result), False)


def tools_of(kind: type[Domain]) -> dict[str, Tool]:
    """Return a domain's tools in alphabetical order, which does not hint at a solution's order."""
    marked = inspect.getmembers(kind, lambda member: hasattr(member, "owner"))
    return {name: _read_tool(name, method) for name, method in marked}


def _read_tool(name: str, method: Any) -> Tool:
    hints = get_type_hints(method, include_extras=True)
    _, *taken = inspect.signature(method).parameters.values()
    fields: dict[str, Any] = {
        p.name: (hints.get(p.name, str), ... if p.default is p.empty else p.default) for p in taken
    }
    lenient = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)
    parameters = create_model(name, __config__=lenient, **fields)
    shape = parameters.model_json_schema()
    for part in (shape, *shape["properties"].values()):
        part.pop("title", None)
    schema = tool_schema(name, " ".join((method.__doc__ or "").split()), shape)
    owner: Speaker = "assistant" if method.owner == "agent" else "user"
    return Tool(name, owner, method.writes, parameters, schema)
