"""Makes a first pass over a result file, to learn what ran, on which tasks, in which trials."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tausweep.benchmarks.tau1 import tasks as tau1
from tausweep.benchmarks.tau2 import tasks as tau2
from tausweep.episode.records import CellSettings, ModelSettings
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.formats.tau2.decode import OURS, is_original, why_ungraded
from tausweep.formats.tau2.files import NOT_RESULTS, ResultFile
from tausweep.job.flags import MODE_OF_AGENT
from tausweep.job.modes import NO_USER, SOLO_MODE, has_user
from tausweep.store.records import digest

_DOMAINS = ("airline", "retail", "telecom")
# These arguments say how a model was reached, and not what it was asked.
_TRANSPORT_ARGS = ("api_base", "base_url", "num_retries", "timeout", "seed", "custom_llm_provider")
_SECRET = ("api_key", "authorization", "x-api-key", "api-key", "aws_secret_access_key")


class Entry(NamedTuple):
    """The identity of one simulation in a file, and whether it was graded."""

    task_id: str
    trial: int
    content: str  # a digest, which identifies a copy
    graded: bool


@dataclass
class Survey:
    """The facts that the first pass found in one file."""

    file: ResultFile
    family: str = "tau2"
    entries: list[Entry] = field(default_factory=list)
    tasks: dict[str, Task | None] = field(default_factory=dict)
    trials: int = 0  # planned, if the file says
    labels: dict[str, str] = field(default_factory=dict)  # those that the file gives
    settings: CellSettings | None = None
    policy: str | None = None
    ours: Json = field(default_factory=dict)  # what a tausweep export added


def survey(file: ResultFile) -> Survey:
    found, seen, has_user_turns = Survey(file), Counter[str](), False
    for simulation in file.simulations():
        task_id, original = str(simulation["task_id"]), is_original(simulation)
        if not original and "termination_reason" not in simulation:
            raise InputError(NOT_RESULTS)
        messages = simulation["traj"] if original else simulation.get("messages") or []
        trial = seen[task_id] if simulation.get("trial") is None else int(simulation["trial"])
        seen[task_id] += 1
        said = [(message["role"], message.get("content")) for message in messages]
        content = digest(json.dumps([simulation.get("id"), said]))
        found.entries.append(Entry(task_id, trial, content, not why_ungraded(simulation)))
        has_user_turns = has_user_turns or any(role == "user" for role, _ in said)
        found.policy = found.policy or simulation.get("policy")
        found.tasks.setdefault(task_id, None)
        if original:
            found.family = "tau1"
            found.policy = found.policy or dict(said).get("system")
            if task := simulation["info"].get("task"):
                found.tasks[task_id] = tau1.read_task(task_id, task, {})
    if not found.entries:
        raise InputError("holds no simulations." if "info" in file.header else NOT_RESULTS)
    found.ours = file.header.pop(OURS, {})
    found.family = found.ours.get("family", found.family)
    if "info" in file.header:
        _read_header(found)
    elif not has_user_turns and any(entry.graded for entry in found.entries):
        found.labels = {"mode": SOLO_MODE, "user": NO_USER}
    found.labels |= found.ours.get("labels", {})
    if found.ours.get("made_up_header"):
        file.header, found.settings = {}, None
    return found


def guess_domain(found: Survey) -> str | None:
    """Return the domain that the policy's title names, if it names exactly one."""
    title = (found.policy or "")[:80].lower()
    named = [domain for domain in _DOMAINS if domain in title]
    return named[0] if len(named) == 1 else None


def _read_header(found: Survey) -> None:
    """Fill in the tasks, labels and settings from the file's header."""
    header = found.file.header
    header["info"] = info = _redact_keys(header["info"])
    agent, user = info["agent_info"], info["user_info"]
    listed = {str(task["id"]): tau2.read_task(task, {}) for task in header.get("tasks") or []}
    found.tasks = {**found.tasks, **listed}
    found.trials = int(info["num_trials"])
    found.policy = info["environment_info"].get("policy")
    mode = MODE_OF_AGENT.get(agent["implementation"], "default")
    models = {"agent": _model(agent)} | ({"user": _model(user)} if has_user(mode) else {})
    labels = {
        "domain": info["environment_info"]["domain_name"],
        "mode": mode,
        "agent": agent.get("llm"),
        "user": user.get("llm") if has_user(mode) else NO_USER,
        "reasoning": _effort(models["agent"].params),
    }
    found.labels = {factor: str(label) for factor, label in labels.items() if label}
    options = {
        "retrieval_variant": info.get("retrieval_config"),
        "retrieval_kwargs": info.get("retrieval_config_kwargs"),
    }
    found.settings = CellSettings(
        models,
        info.get("seed"),
        info["max_steps"],
        info["max_errors"],
        addenda={},
        options={name: value for name, value in options.items() if value},
        scaffold=None if agent["implementation"] in MODE_OF_AGENT else agent["implementation"],
    )


def _model(party: Json) -> ModelSettings:
    arguments = party.get("llm_args") or {}
    params = {k: v for k, v in arguments.items() if k not in (*_TRANSPORT_ARGS, *_SECRET)}
    return ModelSettings(party.get("llm"), None, params)


def _effort(params: Json) -> str | None:
    thinking = params.get("thinking") or {}
    effort = params.get("reasoning_effort") or (params.get("reasoning") or {}).get("effort")
    return effort or thinking.get("budget_tokens") or thinking.get("type")


def _redact_keys(value: Any) -> Any:
    """Redact API keys, which upstream writes into its results if they were passed as arguments."""
    if not isinstance(value, dict):
        return value
    return {k: "[redacted]" if k.lower() in _SECRET else _redact_keys(v) for k, v in value.items()}
