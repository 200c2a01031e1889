"""Checks the fields of a task against a JSON Schema, and gives each the type that it states."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from tausweep.benchmarks.own.document import Unquoted
from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WANTED = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}


class BadField(InputError):
    """A field of a task is wrong. `path` leads to it, as in `evaluation_criteria.actions.0`."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path.lstrip("."), problem


@dataclass(frozen=True)
class Format:
    """A JSON Schema, under which a mapping with listed keys has no others."""

    schema: Json
    partial: bool = False  # whether required keys may be absent, as in an update

    def read(self, value: Any, path: str = "") -> Any:
        """Return the value with its types. What the schema leaves open may stay `Unquoted`."""
        return self._read(value, self.schema, path)

    def _read(self, value: Any, schema: Any, path: str) -> Any:
        choices = self._choices(schema)
        kinds = [choice.get("type") for choice in choices]
        if value is None and ("null" in kinds or None in kinds):
            return None
        if value is None:
            quotes = ", in quotes if it starts with '#'" if "string" in kinds else ""
            raise BadField(path, f"has no value. Give it one{quotes}.")
        # Where both fit, a value in quotes is text, and one without them is a number.
        choices.sort(key=lambda c: (c.get("type") == "string") == isinstance(value, Unquoted))
        errors = []
        for choice in choices:
            try:
                if (read := self._read_as(value, choice, path)) is not None:
                    return read
            except BadField as error:
                errors.append(error)
        wanted = " or ".join(dict.fromkeys(_WANTED[kind] for kind in kinds if kind in _WANTED))
        errors.append(BadField(path, f"must be {wanted}, and is {value!r:.60}."))
        raise min(errors, key=lambda error: (error.path.endswith(".role"), -error.path.count(".")))

    def _choices(self, schema: Any) -> list[Json]:
        """Return the alternatives of a schema, each of which has at most one type."""
        if not isinstance(schema, dict):
            return [{}]
        if name := schema.get("$ref"):
            return self._choices(self.schema.get("$defs", {}).get(name.rpartition("/")[2]))
        if parts := schema.get("anyOf") or schema.get("oneOf"):
            return [choice for part in parts for choice in self._choices(part)]
        kinds = schema.get("type")
        kinds = kinds if isinstance(kinds, list) else [kinds]
        return [schema | {"type": k if k in (*_WANTED, "null") else None} for k in kinds]

    def _read_as(self, value: Any, schema: Json, path: str) -> Any:
        """Return the value as one alternative reads it, or None if it has another type."""
        match schema.get("type"), value:
            case None, _:
                return value
            case "object", dict():
                return self._read_mapping(value, schema, path)
            case "array", list():
                items = schema.get("items")
                return [self._read(item, items, f"{path}.{n}") for n, item in enumerate(value)]
            case "boolean", bool() | str():
                return yaml.SafeLoader.bool_values.get(str(value).lower())
            case "string", str():
                value = str(value)
            case (("number" | "integer") as kind, str()) if _NUMBER.fullmatch(value):
                value = _number(value, path)
                if kind == "integer" and value != (value := int(value)):
                    return None
            case _:
                return None
        allowed = [schema["const"]] if "const" in schema else schema.get("enum")
        if allowed and value not in allowed:
            fix = suggest(str(value), map(str, allowed))
            raise BadField(path, f"cannot be {value!r:.60}. {fix}")
        return value

    def _read_mapping(self, value: Json, schema: Json, path: str) -> Json:
        listed, others = schema.get("properties"), schema.get("additionalProperties")
        if listed is None:
            return {key: self._read(item, others, f"{path}.{key}") for key, item in value.items()}
        if "role" in listed and "role" in value:  # it says which kind of message this is
            self._read(value["role"], listed["role"], f"{path}.role")
        for key, item in value.items():
            if key not in listed and not others and item is not None:
                raise BadField(f"{path}.{key}", f"unknown key. {suggest(key, listed)}")
        for key in schema.get("required") or ():
            if key not in value and not self.partial:
                raise BadField(f"{path}.{key}", "missing. Add it.")
        return {
            key: self._read(item, listed.get(key, others), f"{path}.{key}")
            for key, item in value.items()
            if key in listed or others
        }


def typed_by_looks(value: Any, path: str = "") -> Any:
    """Give each value that is still `Unquoted` the type that it would have in JSON."""
    if isinstance(value, dict):
        return {key: typed_by_looks(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [typed_by_looks(item, f"{path}.{n}") for n, item in enumerate(value)]
    if not isinstance(value, Unquoted):
        return value
    if _NUMBER.fullmatch(value):
        return _number(value, path)
    return {"true": True, "false": False}.get(value.lower(), str(value))


def _number(text: str, path: str) -> float:
    if abs(float(text)) >= 2**63:
        raise BadField(path, "is too large a number. If it is text, put quotes around it.")
    return int(text) if text.lstrip("-").isdigit() else float(text)


def read_call(
    call: Json, keys: tuple[str, str], known: Json, path: str, partial: bool = False
) -> None:
    """Check a call's name and arguments, which are at these two keys, and type them in place.

    `known` holds the schema of the parameters of everything that may be called, by name.
    """
    name, arguments = keys
    if call[name] not in known:
        problem = f"the domain has no {call[name]!r:.60}. {suggest(call[name], known)}"
        raise BadField(f"{path}.{name}", problem)
    parameters = Format({"type": "object", "properties": {}} | known[call[name]], partial)
    call[arguments] = parameters.read(call[arguments], f"{path}.{arguments}")


def parameters_of(tools: list[Json]) -> Json:
    """Return the schema of each tool's parameters, by the tool's name."""
    return {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in tools}
