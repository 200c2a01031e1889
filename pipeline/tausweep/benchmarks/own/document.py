"""Parses a file of JSON or YAML, and leaves it to a schema to say which values are numbers.

YAML would make the postcode `01234` the number 668, and the answer `no` a boolean.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from tausweep.errors import InputError
from tausweep.job.textfile import read_bytes

MAX_BYTES = 50_000_000
MAX_VALUES = 2_000_000
MAX_DEPTH = 40

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = ("str", "int", "float", "bool", "null", "seq", "map")
_ID_AS_COMMENT = re.compile(r" (#[A-Z]*\d+)")
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels."
_TOO_LARGE = f"expands past the limit of {MAX_VALUES:,} values or {MAX_BYTES:,} characters."


class Unquoted(str):
    """A value that was written without quotes, which may be text, a number or a boolean."""


def read_document(path: str) -> Any:
    """Return a file's contents. Errors leave the file's name to the caller."""
    raw = read_bytes(path, MAX_BYTES)
    try:
        document = _parse(raw, may_be_yaml=not path.lower().endswith(".json"))
        _check_size(document)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"is not valid JSON, at {place}: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Indent with spaces, and put quotes around text that holds ':' or '#'."
        if "\N{NO-BREAK SPACE}".encode() in raw:
            fix += " Retype its no-break spaces."
        raise InputError(f"is not valid YAML, at line {line}: {error.problem}. {fix}") from None
    except (UnicodeError, yaml.YAMLError):
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    return document


def _parse(raw: bytes, may_be_yaml: bool) -> Any:
    try:
        return json.loads(
            raw,
            object_pairs_hook=_mapping,
            parse_int=Unquoted,
            parse_float=Unquoted,
            parse_constant=_refuse_constant,
        )
    except json.JSONDecodeError:
        if not may_be_yaml:
            raise
    documents = [each for each in _YamlReader(raw).documents() if each is not None]
    return documents[0] if len(documents) == 1 else documents


def _refuse_constant(name: str) -> None:
    raise InputError(f"holds {name}, which is not JSON. Write null or a number.")


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            near = next((f" of task {name}" for k, name in pairs if k == "id"), "")
            raise InputError(f"gives the key `{key}`{near:.80} twice. Remove one.")
        mapping[key] = value
    return mapping


class _YamlReader:
    """Builds values from the parser's events. An alias shares its value, and is not copied."""

    def __init__(self, raw: bytes) -> None:
        self.events: Iterator[Any] = yaml.parse(raw, _LOADER)
        self.anchors: dict[str, Any] = {}
        self.count = 0
        self.lines = raw.decode("utf-8-sig", "ignore").splitlines() if b" #" in raw else []

    def documents(self) -> Iterator[Any]:
        return (self.value(e, 0) for e in self.events if isinstance(e, yaml.NodeEvent))

    def value(self, event: Any, depth: int) -> Any:
        self.count += 1
        if depth > MAX_DEPTH or self.count > 2 * MAX_VALUES:  # here a key counts too
            raise InputError(_TOO_DEEP if depth > MAX_DEPTH else _TOO_LARGE)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _invalid(event, f"no anchor is named {event.anchor}")
            return self.anchors[event.anchor]
        if event.tag and event.tag.partition("tag:yaml.org,2002:")[2] not in _PLAIN_TAGS:
            raise _invalid(event, f"the tag {event.tag} is not read")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
            if not event.style and not str(event.tag).endswith(":str"):
                self.check_comment(event)
                value = None if value.lower() in ("", "~", "null") else Unquoted(value)
        else:
            value = []
            while not isinstance(item := next(self.events), yaml.CollectionEndEvent):
                value.append(self.value(item, depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                value = self.mapping(event, value[::2], value[1::2])
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def check_comment(self, event: Any) -> None:
        """Refuse `Cancel order #W123`, of which YAML would keep only the first two words."""
        line, column = event.end_mark.line, event.end_mark.column
        if line < len(self.lines) and (cut := _ID_AS_COMMENT.match(self.lines[line], column)):
            raise _invalid(event, f"{cut[1]:.40} would be dropped as a comment")

    def mapping(self, event: Any, keys: list[Any], values: list[Any]) -> dict[str, Any]:
        if not all(isinstance(key, str) for key in keys):
            raise _invalid(event, "a key must be text")
        own = _mapping(list(zip(map(str, keys), values, strict=True)))
        parents = own.pop("<<", [])
        for parent in parents if isinstance(parents, list) else [parents]:
            if not isinstance(parent, dict):
                raise _invalid(event, "`<<` needs a mapping to merge")
            if (count := self.count + len(parent) + len(own)) > 2 * MAX_VALUES:
                raise InputError(_TOO_LARGE)
            own, self.count = parent | own, count
        return own


def _invalid(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _check_size(document: Any) -> None:
    """Measure a document level by level, with its aliases expanded."""
    level, values, characters = [document], 0, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                below += value.values() if isinstance(value, dict) else value
                values += len(value)
            for text in value if isinstance(value, dict) else [value]:
                if isinstance(text, str):
                    characters += len(text)
                    text.encode()  # raises for half of a surrogate pair
            if values > MAX_VALUES or characters > MAX_BYTES:
                raise InputError(_TOO_LARGE)
        if not (level := below):
            return
    raise InputError(_TOO_DEEP)
