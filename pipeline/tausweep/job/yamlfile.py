"""Reads YAML so that a label is the text that was typed.

YAML would make `off` false and `4.10` the number 4.1. Here every scalar stays text, and the schema
turns it into a number where it wants one. Only free-form settings get a type from how they look.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from tausweep.errors import InputError
from tausweep.job.textfile import read_bytes

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 40
MAX_CHARACTERS = 20_000_000  # once aliases are expanded

Keys = tuple[str, ...]
_NULL = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_yaml(path: Path, free_form: Callable[[Keys], bool]) -> Any:
    """Read a file. `free_form` says at which keys a scalar may be a number or a boolean."""
    raw = read_bytes(path, MAX_BYTES)
    try:
        _check_depth(raw)
        root = yaml.compose(raw, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = "Indent with spaces, and put quotes around text that holds ':' or starts with '*'."
        if "\N{NO-BREAK SPACE}".encode() in raw:
            fix = "It has no-break spaces, as text copied from a page does. Retype them."
        raise InputError(f"line {line}: not valid YAML: {error.problem}. {fix}") from None
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError("has an escape that is no character. Remove it.") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None
    return _Reader(free_form).value(root, ()) if root else None


def _check_depth(raw: bytes) -> None:
    depth = 0
    for event in yaml.parse(raw, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"is nested deeper than the limit of {MAX_DEPTH} levels.")


class _Reader:
    def __init__(self, free_form: Callable[[Keys], bool]) -> None:
        self.free_form = free_form
        self.count = self.characters = 0

    def value(self, node: yaml.Node, keys: Keys, depth: int = 0) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
                "Check its aliases."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, keys, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, keys, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        text = self.text(node)
        if node.style:  # quoted, or a block
            return text
        if text in _NULL:
            return None
        if not self.free_form(keys):
            return text
        if _FLOAT.fullmatch(text) or _INTEGER.fullmatch(text):
            if math.isinf(number := float(text)):
                raise InputError(
                    f"{'.'.join(keys)}: is too large. If it is text, put it in quotes."
                )
            return int(Decimal(text)) if _INTEGER.fullmatch(text) else number
        return yaml.SafeLoader.bool_values.get(text.lower(), text)

    def text(self, node: yaml.ScalarNode) -> str:
        """Return a scalar's text. JSON writes an emoji as two escapes, which YAML leaves apart."""
        self.characters += len(node.value)
        if self.characters > MAX_CHARACTERS:
            raise InputError(
                f"expands past the limit of {MAX_CHARACTERS:,} characters. Check its aliases."
            )
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            line = node.start_mark.line + 1
            raise InputError(f"line {line}: has half of an escaped character. Remove it.") from None

    def mapping(self, node: yaml.MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            where = f"line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be text. Put quotes around it.")
            if key.tag.endswith(":merge"):
                parents = self.value(item, keys, depth)
                for parent in parents if isinstance(parents, list) else [parents]:
                    if not isinstance(parent, dict):
                        raise InputError(f"{where}: `<<` needs a mapping to merge.")
                    merged = parent | merged
            elif (name := self.text(key)) in own:
                place = ".".join((*keys, name))
                raise InputError(f"{where}: {place}: given twice. Rename or remove one.")
            else:
                own[name] = self.value(item, (*keys, name), depth)
        return merged | own
