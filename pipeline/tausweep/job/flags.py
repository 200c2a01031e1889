"""Builds a job from the flags of upstream's `tau2 run`, with upstream's meaning."""

import json
from dataclasses import dataclass
from typing import Any

from tausweep.errors import InputError, suggest
from tausweep.job.load import validate_job
from tausweep.job.modes import SOLO_MODE, has_user
from tausweep.job.schema import Job

MODE_OF_AGENT = {"llm_agent": "default", "llm_agent_solo": SOLO_MODE, "llm_agent_gt": "oracle-plan"}
_USERS = ("user_simulator", "dummy_user")


@dataclass(frozen=True)
class Flags:
    """The values of the command-line flags. None stands for a flag that was not given."""

    domain: str | None = None
    source: str | None = None
    agent: str | None = None
    user: str | None = None
    agent_llm: str | None = None
    user_llm: str | None = None
    judge_llm: str | None = None
    agent_llm_args: str | None = None
    user_llm_args: str | None = None
    num_trials: int | None = None
    task_split_name: str | None = None
    task_ids: list[str] | None = None
    num_tasks: int | None = None
    max_steps: int | None = None
    max_errors: int | None = None
    seed: int | None = None
    retrieval_config: str | None = None

    def given(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in _without_none(vars(self))]

    def job(self) -> Job:
        agent = self.agent or "llm_agent"
        if agent not in MODE_OF_AGENT:
            raise InputError(f"--agent: unknown agent {agent!r}. {suggest(agent, MODE_OF_AGENT)}")
        if self.user not in (None, *_USERS):
            raise InputError(f"--user: unknown user {self.user!r}. {suggest(self.user, _USERS)}")
        mode = MODE_OF_AGENT[agent]
        if self.user == "dummy_user" and has_user(mode):
            raise InputError("--user dummy_user: needs --agent llm_agent_solo.")
        user_llm = self.user_llm or (None if has_user(mode) else self.agent_llm)
        if not (self.domain and self.agent_llm and user_llm):
            raise InputError("Give a job file, or --domain, --agent-llm and --user-llm.")
        benchmark = {
            "source": self.source or "installed",
            "domains": [self.domain],
            "split": self.task_split_name,
            "task_ids": self.task_ids,
            "num_tasks": self.num_tasks,
            "options": _without_none({"retrieval_variant": self.retrieval_config}),
        }
        fields = {
            "name": self.domain,
            "trials": self.num_trials,
            "seed": self.seed,
            "benchmarks": {"default": benchmark},
            "modes": [mode],
            "agents": {self.agent_llm: _model(self.agent_llm, self.agent_llm_args, "agent")},
            "users": {user_llm: _model(user_llm, self.user_llm_args, "user")},
            "judge": self.judge_llm and {"model": self.judge_llm},
            "max_steps": self.max_steps,
            "max_errors": self.max_errors,
        }
        return validate_job(_without_none(fields))


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _model(name: str, arguments: str | None, role: str) -> dict[str, Any]:
    if arguments is None:
        return {"model": name}
    try:
        # Upstream's arguments replace its default temperature; they do not add to it.
        params = {"temperature": None} | json.loads(arguments)
    except (ValueError, TypeError):
        example = '{"temperature": 0.5}'
        raise InputError(f"--{role}-llm-args: write a JSON object, such as '{example}'.") from None
    params.pop("seed", None)  # upstream replaces it with the trial's
    api_base = params.pop("api_base", None) or params.pop("base_url", None)
    return {"model": name, "params": params, "api_base": api_base or []}
