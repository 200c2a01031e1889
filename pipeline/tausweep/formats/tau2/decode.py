"""Turns one of upstream's simulations into a record. What no column holds goes into `imported`."""

import json
import math
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from tausweep.benchmarks.tau2.tasks import CHECK_KINDS, read_message
from tausweep.episode.departures import hang_up_flags
from tausweep.episode.records import (
    SUCCESS_TOLERANCE,
    CallRecord,
    CellSettings,
    Check,
    Ending,
    EpisodeResult,
)
from tausweep.episode.symptoms import stored_examiner
from tausweep.episode.task import STOP, Rules, Task
from tausweep.episode.transcript import Json, Message, ToolCall, storable
from tausweep.episode.writes import check_writes, named_like_a_write
from tausweep.job.cells import TrialKey
from tausweep.store.records import AttemptRecord, Costs, EpisodeRecord, FailureRecord
from tausweep.store.schema import EPISODES

OURS = "tausweep"  # the key under which an export carries what upstream's format lacks
_OUTAGES = ("infrastructure_error", "unexpected_error")


def is_original(simulation: Json) -> bool:
    """Return whether a simulation is in the format of the original τ-bench."""
    return "traj" in simulation


def why_ungraded(simulation: Json) -> str | None:
    """Return why a simulation is a missing trial, if it is. Upstream writes 0 for some outages."""
    if is_original(simulation):
        return "error" if "error" in simulation["info"] else None
    if simulation["termination_reason"] in _OUTAGES:
        return str(simulation["termination_reason"])
    if simulation.get("skipped"):
        return "skipped"
    return None if simulation.get("reward_info") else "no_reward"


def read_attempt(
    simulation: Json,
    key: TrialKey,
    imported: Json,
    task: Task | None,
    settings: CellSettings | None,
) -> EpisodeRecord | FailureRecord:
    """Read a simulation, without its prompts and settings. `imported` is added to that column."""
    original = is_original(simulation)
    listed = "traj" if original else "messages"
    entries = [m for m in simulation.get(listed) or [] if not (original and m["role"] == "system")]
    messages = [_original_message(m) if original else read_message(m) for m in entries]
    calls: list[CallRecord] = []
    for entry, message in zip(entries, messages, strict=True):
        message.content = message.content and storable(message.content)
        message.reasoning = _reasoning(entry)
        if entry.get("usage") or entry.get("cost") or _finish_reason(entry) == "length":
            message.call = len(calls)
            calls.append(_call(entry))
    rest = dict(simulation)
    if simulation.get(listed):
        rest[listed] = [_without_content(m) for m in simulation[listed]]
    attempt = AttemptRecord(
        key=key,
        seed=simulation.get("seed"),
        started_at=_time(simulation.get("start_time")),
        duration_s=simulation.get("duration"),
        messages=messages,
        calls=calls,
        costs=_costs(simulation, messages),
        imported=imported | {"record" if original else "simulation": rest},
    )
    examiner = stored_examiner(task, settings, (STOP,) if original else Rules.stop_words)
    if reason := why_ungraded(simulation):
        detail = json.dumps(simulation.get("info"))[:1000]
        return attempt.failed(reason, None, detail, examiner.flags(messages, calls))
    result, attributes = _result(simulation, messages, task), dict(task.attributes) if task else {}
    result.flags += examiner.flags(messages, calls, result.ending)
    return EpisodeRecord(**vars(attempt), result=result, attributes=attributes)


def read_own(simulation: Json, key: TrialKey) -> EpisodeRecord:
    """Read a simulation that tausweep exported, which carries its whole row."""
    row = simulation[OURS] | key.columns()
    stored = zip(row["messages"], simulation["messages"], strict=True)
    row["messages"] = [own | {"content": theirs["content"]} for own, theirs in stored]
    return EpisodeRecord.from_row(pa.Table.from_pylist([row], EPISODES).to_pylist()[0])


def _result(simulation: Json, messages: list[Message], task: Task | None) -> EpisodeResult:
    original = is_original(simulation)
    reward = float(simulation["reward"] if original else simulation["reward_info"]["reward"])
    if not 0 <= reward <= 1 + SUCCESS_TOLERANCE:
        raise ValueError(f"its reward is {reward}")
    checks = _original_checks(simulation) if original else _checks(simulation["reward_info"])
    if task:
        failed = [check.kind for check in checks if check.counted and not check.passed]
        checks += check_writes(task.actions, messages, failed, named_like_a_write)
    ending = _original_ending(simulation) if original else simulation["termination_reason"]
    result = EpisodeResult(ending, reward, checks)
    result.flags = hang_up_flags(messages, Rules().stop_words, result.success)
    return result


def _without_content(entry: Json) -> Json:
    """Return a message without its content, unless the `messages` column cannot hold that as is."""
    content = entry.get("content")
    in_column = isinstance(content, str) and storable(content) == content
    return {key: value for key, value in entry.items() if key != "content" or not in_column}


def _original_message(entry: Json) -> Message:
    if entry["role"] == "tool":
        failed = entry["content"].startswith("Error")
        return Message("tool", entry["content"], [], entry["tool_call_id"], "assistant", failed)
    calls = [
        ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in entry.get("tool_calls") or []
    ]
    return Message(entry["role"], entry.get("content"), calls)


def _original_ending(record: Json) -> str:
    if not record["info"].get("reward_info"):  # τ-bench grades every episode that ends by itself
        return Ending.MAX_STEPS
    return Ending.AGENT_STOP if record["traj"][-1]["role"] == "tool" else Ending.USER_STOP


def _reasoning(entry: Json) -> str | None:
    raw = entry.get("raw_data") or {}
    reply = (raw.get("choices") or [raw])[0].get("message") or entry
    text = entry.get("reasoning") or reply.get("reasoning_content")
    return storable(text) if isinstance(text, str) else None


def _finish_reason(entry: Json) -> str | None:
    raw = entry.get("raw_data") or {}
    reason = (raw.get("choices") or [raw])[0].get("finish_reason")
    return storable(reason) if isinstance(reason, str) else None


def _call(entry: Json) -> CallRecord:
    raw = entry.get("raw_data") or {}
    usage = (entry.get("usage") or {}) | (raw.get("usage") or {})
    return CallRecord(
        "user" if entry["role"] == "user" else "agent",
        raw.get("model"),
        _time(entry.get("timestamp")),
        input_tokens=usage.get("prompt_tokens"),
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        output_tokens=usage.get("completion_tokens"),
        reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        cost_usd=_price(entry.get("cost")),
        latency_s=entry.get("generation_time_seconds"),
        finish_reason=_finish_reason(entry),
    )


def _price(cost: Any) -> float | None:
    """Return a cost, or None for the 0 that upstream writes when it does not know a price."""
    dollars = float(cost or 0)
    return dollars if 0 < dollars < math.inf else None


def _costs(simulation: Json, messages: list[Message]) -> Costs:
    # τ-bench's `user_cost` is the last call's alone, so it is left in `imported`.
    agent = _price(simulation.get("agent_cost"))
    user = _price(simulation.get("user_cost")) if any(m.role == "user" for m in messages) else 0.0
    graded = simulation.get("reward_info") or {}
    judged = graded.get("nl_assertions") and "NL_ASSERTION" in (graded.get("reward_basis") or [])
    total = None if agent is None or user is None or judged else agent + user
    return Costs(total, agent, user, None if judged else 0.0, 0.0)


def _time(text: str | None) -> datetime | None:
    """Parse a time. Upstream's times name no zone, and are taken as UTC."""
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _checks(graded: Json) -> list[Check]:
    # Upstream leaves `reward_basis` at its default in some files, and never the breakdown.
    named = graded.get("reward_breakdown") or graded.get("reward_basis") or []
    basis = {CHECK_KINDS.get(name) for name in named}
    found: list[tuple[str, str, Any, str | None]] = []
    if database := graded.get("db_check"):
        found.append(("database", "database", database["db_match"], None))
    for check in graded.get("env_assertions") or []:
        call = check["env_assertion"]
        found.append(("assertion", call["func_name"], check["met"], json.dumps(call["arguments"])))
    for check in graded.get("action_checks") or []:
        call = check["action"]
        found.append(("action", call["name"], check["action_match"], json.dumps(call["arguments"])))
    for check in graded.get("communicate_checks") or []:
        found.append(("communicate", check["info"], check["met"], None))
    for check in graded.get("nl_assertions") or []:
        found.append(("judge", check["nl_assertion"], check["met"], check["justification"]))
    return [Check(kind, name, bool(met), why, [], kind in basis) for kind, name, met, why in found]


def _original_checks(record: Json) -> list[Check]:
    info = (record["info"].get("reward_info") or {}).get("info") or {}
    told = info.get("outputs") or {}
    checks = [Check("communicate", fact, bool(met), counted=True) for fact, met in told.items()]
    # With facts to tell, the database's verdict is kept only in the reward.
    if "r_actions" in info or (told and all(told.values())):
        passed = bool(info.get("r_actions", record["reward"]))
        checks.insert(0, Check("database", "database", passed, counted=True))
    return checks
