"""Turns a row into one of upstream's simulations."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from tausweep.benchmarks.kit import tasks as kit
from tausweep.benchmarks.tau1 import tasks as tau1
from tausweep.benchmarks.tau2.tasks import CHECK_KINDS
from tausweep.episode.transcript import Json, ToolCall
from tausweep.formats.tau2.decode import OURS
from tausweep.store.schema import TRIAL_KEY

_EPOCH = datetime.fromtimestamp(0, UTC)


def as_tau2_task(family: str, task_id: str, definition: Json) -> Json:
    if family == "tau2":
        return definition
    task = (tau1 if family == "tau1" else kit).read_task(task_id, definition, {})
    actions = [
        {"action_id": str(n), "requestor": a.requestor, "name": a.name, "arguments": a.arguments}
        for n, a in enumerate(task.actions)
    ]
    criteria = {
        "actions": actions,
        "communicate_info": task.facts,
        "nl_assertions": task.judged,
        "reward_basis": [name for name, kind in CHECK_KINDS.items() if kind in task.basis],
    }
    return {
        "id": task_id,
        "user_scenario": {"instructions": task.scenario},
        "evaluation_criteria": criteria,
    }


def as_simulation(row: Json, task: Json | None, endings: dict[str, str]) -> Json:
    """`endings` renames the termination reasons that the reading release does not know."""
    kept = json.loads(row["imported"] or "{}").get("simulation")
    simulation = _restored(row, kept) if kept else _built(row, endings)
    if "reward_info" in simulation or "reward" not in row:
        return simulation  # as it was imported
    own = {name: value for name, value in row.items() if name not in TRIAL_KEY}
    own["messages"] = [message | {"content": None} for message in row["messages"]]
    return simulation | {"reward_info": _reward_info(row, task), OURS: own}


def plain(value: Any) -> int:
    """For json.dumps: a time as the microseconds that Arrow takes back."""
    microseconds: int = (value - _EPOCH) // timedelta(microseconds=1)
    return microseconds


def _restored(row: Json, kept: Json) -> Json:
    if kept.get("messages"):
        pairs = zip(kept["messages"], row["messages"], strict=True)
        kept["messages"] = [
            entry if stored["content"] is None else {"content": stored["content"]} | entry
            for entry, stored in pairs
        ]
    return kept | {"trial": row["trial"]}


def _built(row: Json, endings: dict[str, str]) -> Json:
    start, duration = (row["started_at"] or _EPOCH).replace(tzinfo=None), row["duration_s"] or 0.0
    end = (start + timedelta(seconds=duration)).isoformat()
    ending = row.get("termination_reason", "infrastructure_error")
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([row[name] for name in TRIAL_KEY]))),
        "task_id": row["task_id"],
        "trial": row["trial"],
        "seed": row["seed"],
        "timestamp": end,
        "start_time": start.isoformat(),
        "end_time": end,
        "duration": duration,
        "termination_reason": endings.get(ending, ending),
        "agent_cost": row["agent_cost_usd"],
        "user_cost": row["user_cost_usd"],
        "messages": [_message(row, turn, start) for turn in range(len(row["messages"]))],
    }


def _message(row: Json, turn: int, start: datetime) -> Json:
    message = row["messages"][turn]
    # Upstream sorts messages by their times, so these only keep the order.
    time = (start + timedelta(microseconds=turn)).isoformat(timespec="microseconds")
    entry = {
        "role": message["role"],
        "content": message["content"],
        "turn_idx": turn,
        "timestamp": time,
    }
    if message["role"] == "tool":
        return entry | {
            "id": message["tool_call_id"],
            "requestor": message["requestor"],
            "error": message["error"],
        }
    entry["tool_calls"] = [
        call | {"arguments": ToolCall(**call).parsed() or {}, "requestor": message["role"]}
        for call in message["tool_calls"]
    ] or None
    if message["call"] is not None:
        call = row["calls"][message["call"]]
        entry["cost"] = call["cost_usd"]
        entry["usage"] = {
            "prompt_tokens": call["input_tokens"],
            "completion_tokens": call["output_tokens"],
        }
    return entry


def _reward_info(row: Json, task: Json | None) -> Json:
    criteria = (task or {}).get("evaluation_criteria") or {}
    of = {kind: [c for c in row["checks"] if c["kind"] == kind] for kind in CHECK_KINDS.values()}
    basis = criteria.get("reward_basis", ["DB", "COMMUNICATE"])
    met = {name: float(all(c["passed"] for c in of[CHECK_KINDS[name]])) for name in basis}
    actions = zip(of["action"], criteria.get("actions") or [], strict=False)
    assertions = zip(of["assertion"], criteria.get("env_assertions") or [], strict=False)

    def judged(check: Json) -> Json:
        return {"met": check["passed"], "justification": check["detail"] or ""}

    return {
        "reward": row["reward"],
        "db_check": next(
            ({"db_match": c["passed"], "db_reward": float(c["passed"])} for c in of["database"]),
            None,
        ),
        "env_assertions": [
            {"env_assertion": a, "met": c["passed"], "reward": float(c["passed"])}
            for c, a in assertions
        ],
        "action_checks": [
            {"action": a, "action_match": c["passed"], "action_reward": float(c["passed"])}
            for c, a in actions
        ],
        "communicate_checks": [{"info": c["subject"], **judged(c)} for c in of["communicate"]],
        "nl_assertions": [{"nl_assertion": c["subject"], **judged(c)} for c in of["judge"]],
        "reward_basis": basis,
        "reward_breakdown": met if row["checks"] else None,
    }
