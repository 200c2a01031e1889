"""Holds what `tausweep check` found out about a job's models, and prints it."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Literal

from tausweep.episode.transcript import Json
from tausweep.report.console import print_lines
from tausweep.report.wording import counted, dollars


@dataclass(frozen=True)
class Problem:
    """Something that a check found. One that is not `fatal` is a warning, and fails nothing."""

    kind: str
    detail: str
    fix: str
    fatal: bool = True


@dataclass
class ModelCheck:
    """The check of one model, in one role, with one set of settings, on one server."""

    key: str  # where the job defines it, such as agents.gpt
    role: str
    model: str
    api_base: str | None
    levels: dict[str, list[str]]  # those that tell it from other checks with the same key
    status: Literal["passed", "failed", "standin", "unfinished"] = "unfinished"
    shown: list[str] = field(default_factory=list)  # what it was seen to do, such as "answers"
    problems: list[Problem] = field(default_factory=list)
    calls: int = 0
    cost_usd: float | None = 0.0  # None if a call has no price


@dataclass(frozen=True)
class JobCheck:
    """The checks of all the models that a job would call."""

    name: str
    models: list[ModelCheck]

    @property
    def passed(self) -> bool:
        return all(model.status in ("passed", "standin") for model in self.models)

    @property
    def finished(self) -> bool:
        return all(model.status != "unfinished" for model in self.models)

    @property
    def calls(self) -> int:
        return sum(model.calls for model in self.models)

    @property
    def cost_usd(self) -> float | None:
        costs = [model.cost_usd for model in self.models]
        return None if None in costs else sum(filter(None, costs), 0.0)


def check_json(check: JobCheck) -> Json:
    totals = {"passed": check.passed, "calls": check.calls, "cost_usd": check.cost_usd}
    return {"name": check.name, **totals, "models": list(map(asdict, check.models))}


def print_check(check: JobCheck) -> None:
    for model in check.models:
        print_lines([*_model_lines(model), ""])
    print_lines([_verdict(check), _cost(check)])


def _model_lines(model: ModelCheck) -> list[str]:
    levels = " ".join(f"{factor}={','.join(labels)}" for factor, labels in model.levels.items())
    name = f"{model.key} ({levels})" if levels else model.key
    server = f" at {model.api_base}" if model.api_base else ""
    status = {"passed": "ok", "failed": "FAILED", "standin": "ok"}.get(model.status, model.status)
    lines = [f"{status}: {name}: {model.model}{server}"]
    if model.status == "standin":
        lines.append("  It is a stand-in, and was not called.")
    if model.shown:
        *first, last = model.shown
        lines.append(f"  It {', '.join(first)} and {last}." if first else f"  It {last}.")
    for problem in model.problems:
        label = "Problem" if problem.fatal else "Warning"
        lines += [f"  {label}: {problem.detail}", f"    Fix: {problem.fix}"]
    return lines


def _verdict(check: JobCheck) -> str:
    statuses = Counter(model.status for model in check.models)
    passed = statuses["passed"] + statuses["standin"]
    parts = [f"{passed:,} of {counted(len(check.models), 'check')} passed"]
    parts += [f"{statuses[name]:,} {name}" for name in ("failed", "unfinished") if statuses[name]]
    if warnings := sum(not problem.fatal for model in check.models for problem in model.problems):
        parts.append(f"with {counted(warnings, 'warning')}")
    return f"{check.name}: {', '.join(parts)}."


def _cost(check: JobCheck) -> str:
    calls = counted(check.calls, "call")
    if check.cost_usd is not None:
        return f"Cost: {dollars(check.cost_usd)}, for {calls}."
    unknown = ", ".join(sorted({model.model for model in check.models if model.cost_usd is None}))
    known = sum(model.cost_usd or 0.0 for model in check.models)
    others = f" The other models cost {dollars(known)}." if known else ""
    return f"Cost: unknown, for {calls}. There is no price or no token count for {unknown}.{others}"
