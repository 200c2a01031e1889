"""Turns what an episode produced into rows, and stored messages back into messages."""

import hashlib
import json
from collections.abc import Sequence

import pyarrow as pa

from tausweep.episode.grading import Grade
from tausweep.episode.task import PromptSet, Task
from tausweep.episode.transcript import Json, Message, ToolCall
from tausweep.store.schema import COST_COLUMNS, PROMPT_COLUMNS

SUCCESS_TOLERANCE = 1e-6


def batch_of(rows: Sequence[Json], schema: pa.Schema) -> pa.RecordBatch:
    """As `RecordBatch.from_pylist`, which goes over the rows once for each column."""
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))


def is_success(reward: float) -> bool:
    return abs(reward - 1) <= SUCCESS_TOLERANCE


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class PromptTable:
    """Gives each prompt and tool list an id, so that it is stored once."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._ids: dict[str, str] = {}  # by text, which is quicker to look up than to digest
        self._tools: dict[int, tuple[list[Json], str | None]] = {}

    def ids(self, scene: PromptSet) -> Json:
        ids = (
            self.add(scene.agent_prompt),
            self.add(scene.policy),
            self._add_tools(scene.agent_tools),
            self.add(scene.user_prompt),
            self._add_tools(scene.user_tools),
        )
        return dict(zip(PROMPT_COLUMNS, ids, strict=True))

    def add(self, text: str | None) -> str | None:
        if text is None:
            return None
        if text not in self._ids:
            self._ids[text] = key = digest(text)
            self.texts.setdefault(key, text)
        return self._ids[text]

    def rows(self) -> list[Json]:
        return [{"id": key, "text": text} for key, text in self.texts.items()]

    def _add_tools(self, tools: list[Json]) -> str | None:
        if id(tools) not in self._tools:  # the list is kept, so that its id is not reused
            self._tools[id(tools)] = tools, self.add(json.dumps(tools) if tools else None)
        return self._tools[id(tools)][1]


def attributes_text(task: Task) -> str:
    return json.dumps(task.attributes, sort_keys=True)


def task_row(benchmark: str, domain: str, task: Task) -> Json:
    return {
        "benchmark": benchmark,
        "domain": domain,
        "task_id": task.id,
        "attributes": attributes_text(task),
        "scenario_hash": digest(task.scenario),
        "definition": json.dumps(task.definition),
    }


def transcript_columns(messages: Sequence[Message], calls: list[Json]) -> Json:
    return {"messages": list(map(_message_row, messages)), "calls": calls, **cost_columns(calls)}


def cost_columns(calls: Sequence[Json]) -> Json:
    costs = {"cost_usd": [call["cost_usd"] for call in calls]}
    for role, column in COST_COLUMNS.items():
        costs[column] = [call["cost_usd"] for call in calls if call["role"] == role]
    return {name: None if None in each else float(sum(each)) for name, each in costs.items()}


def grade_columns(task: Task, grade: Grade) -> Json:
    checks = [
        {
            "kind": check.kind,
            "subject": check.subject,
            "passed": check.passed,
            "counted": check.kind in task.basis,
            "detail": check.detail,
            "differences": [difference._asdict() for difference in check.differences],
        }
        for check in grade.checks
    ]
    return {
        "attributes": attributes_text(task),
        "reward": grade.reward,
        "success": is_success(grade.reward),
        "flags": grade.flags,
        "checks": checks,
    }


def _message_row(message: Message) -> Json:
    calls = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    return {
        "role": message.role,
        "content": message.content,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
        "requestor": message.requestor,
        "error": message.error,
        "reasoning": message.reasoning,
        "call": message.call,
    }


def stored_messages(row: Json) -> list[Message]:
    return [
        Message(**message | {"tool_calls": [ToolCall(**call) for call in message["tool_calls"]]})
        for message in row["messages"]
    ]
