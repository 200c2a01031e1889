"""Reads a task in τ²-bench's format, without any of upstream's code."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tausweep.episode.task import Action, CheckKind, Task
from tausweep.episode.transcript import Json, Message, ToolCall

CHECK_KINDS: dict[str, CheckKind] = {
    "DB": "database",
    "ENV_ASSERTION": "assertion",
    "COMMUNICATE": "communicate",
    "ACTION": "action",
    "NL_ASSERTION": "judge",
}
_COMPOSED_ID = re.compile(r"\[(?P<intent>\w+)\](?P<faults>[^\[]+)\[PERSONA:(?P<persona>\w+)\]")


def read_task(definition: Json, attributes: Mapping[str, str | int]) -> Task:
    criteria = definition.get("evaluation_criteria") or {}
    basis = criteria.get("reward_basis", ["DB", "COMMUNICATE"]) if criteria else []
    attributes = dict(attributes)
    if parts := _COMPOSED_ID.fullmatch(str(definition["id"])):
        attributes |= parts.groupdict() | {"faults": parts["faults"].count("|") + 1}
    return Task(
        id=str(definition["id"]),
        definition=definition,
        scenario=json.dumps(without_nulls(definition.get("user_scenario")), sort_keys=True),
        basis=frozenset(CHECK_KINDS[kind] for kind in basis),
        actions=tuple(_read_action(action) for action in criteria.get("actions") or []),
        facts=tuple(criteria.get("communicate_info") or []),
        judged=tuple(criteria.get("nl_assertions") or []),
        attributes=attributes,
    )


def _read_action(action: Json) -> Action:
    listed = action.get("compare_args")
    compare = None if listed is None else tuple(listed)
    requestor = action.get("requestor", "assistant")
    return Action(action["name"], action["arguments"], requestor, compare)


def read_message(message: Json) -> Message:
    if message["role"] == "tool":
        requestor, error = message.get("requestor", "assistant"), bool(message.get("error"))
        return Message("tool", message.get("content"), [], message["id"], requestor, error)
    calls = [
        ToolCall(call.get("id", ""), call["name"], json.dumps(call["arguments"]))
        for call in message.get("tool_calls") or []
    ]
    return Message(message["role"], message.get("content"), calls)


def without_nulls(value: Any) -> Any:
    """Drop null fields at every depth, since releases differ in which of them they write."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
