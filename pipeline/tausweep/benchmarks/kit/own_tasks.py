"""Reads a task in τ²-bench's format for the built-in domain, or for a plug-in's."""

import copy
import json
from typing import Any, Literal

from pydantic import BaseModel

from tausweep.benchmarks.kit.draws import Draws
from tausweep.benchmarks.kit.generator import Generator
from tausweep.benchmarks.own.fields import (
    BadField,
    Format,
    parameters_of,
    read_call,
    typed_by_looks,
)
from tausweep.benchmarks.tau2.tasks import CHECK_KINDS
from tausweep.episode.transcript import Json
from tausweep.errors import suggest

_STATE = "initial_state.initialization_data.agent_data"


class StructuredInstructions(BaseModel):
    domain: str | None = None
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class UserScenario(BaseModel):
    persona: str | None = None
    instructions: str | StructuredInstructions


class Action(BaseModel):
    action_id: str | None = None
    requestor: Literal["assistant", "user"] | None = None
    name: str
    arguments: Json
    info: str | None = None


class EnvAssertion(BaseModel):
    env_type: Literal["assistant", "user"] | None = None
    func_name: str


class EvaluationCriteria(BaseModel):
    actions: list[Action] | None = None
    env_assertions: list[EnvAssertion] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None
    reward_basis: list[Literal["DB", "ENV_ASSERTION", "COMMUNICATE", "ACTION"]] = []


class InitializationData(BaseModel):
    agent_data: Json | None = None


class InitialState(BaseModel):
    initialization_data: InitializationData | None = None


class OwnTask(BaseModel):
    """The part of τ²-bench's format that means something in these domains."""

    id: str
    description: Any = None
    user_scenario: UserScenario
    ticket: str | None = None
    initial_state: InitialState | None = None
    evaluation_criteria: EvaluationCriteria


def own_definition(generator: Generator, fields: Json) -> Json:
    """Return a task's definition. One with the id of a generated task starts from its state."""
    criteria, generated = fields["evaluation_criteria"], generator.find(fields["id"]) or {}
    state = generated.get("state") or generator.kind.customer(Draws(fields["id"]))
    changes = ((fields.get("initial_state") or {}).get("initialization_data") or {}).get(
        "agent_data"
    )
    state = _updated(json.loads(json.dumps(state)), changes or {}, _STATE)
    actions = _actions(generator, criteria.get("actions") or [])
    world = generator.kind(copy.deepcopy(state))
    for number, action in enumerate(actions):
        try:
            generator.tools[action["name"]].use(world, copy.deepcopy(action["arguments"]))
        except Exception as error:
            problem = f"raises {error!r:.200}. Check it against the initial state."
            raise BadField(f"evaluation_criteria.actions.{number}", problem) from None
    basis = criteria.get("reward_basis", ["DB", "ENV_ASSERTION", "COMMUNICATE"])
    names = [assertion["func_name"] for assertion in criteria.get("env_assertions") or ()]
    asserted = _assertions(generator, names) if names else generated
    return {
        "intent": asserted.get("intent"),
        "faults": asserted.get("faults", []),
        "scenario": _scenario(fields["user_scenario"]),
        "ticket": fields.get("ticket"),
        "state": state,
        "actions": actions,
        "facts": criteria.get("communicate_info") or [],
        "judged": criteria.get("nl_assertions") or [],
        "basis": sorted(CHECK_KINDS[kind] for kind in basis),
        "records": json.loads(json.dumps(generator.records(world.state))),
    }


def _updated(state: Any, changes: Any, path: str) -> Any:
    """Return the state with these changes. A value that replaces text stays text."""
    if not (isinstance(state, dict) and isinstance(changes, dict)):
        kind = ["string", "null"] if isinstance(state, str) else None
        return typed_by_looks(Format({"type": kind}).read(changes, path), path)
    for key in changes:
        fix = suggest(key, state.keys() - changes.keys())
        if key not in state and fix.startswith("Did you mean"):
            raise BadField(f"{path}.{key}", f"unknown key. {fix}")
    return state | {k: _updated(state.get(k), new, f"{path}.{k}") for k, new in changes.items()}


def _actions(generator: Generator, given: list[Json]) -> list[Json]:
    known = parameters_of([tool.schema for tool in generator.tools.values()])
    actions = []
    for number, action in enumerate(given):
        path = f"evaluation_criteria.actions.{number}"
        read_call(action, ("name", "arguments"), known, path)
        name, owner = action["name"], generator.tools[action["name"]].owner
        if action.get("requestor") not in (None, owner):
            raise BadField(f"{path}.requestor", f"{name} is a tool of the {owner}. Write that.")
        arguments = typed_by_looks(action["arguments"], f"{path}.arguments")
        actions.append({"name": name, "arguments": arguments, "requestor": owner})
    return actions


def _assertions(generator: Generator, names: list[str]) -> Json:
    """Return the first intent that has all these faults, with the faults."""
    for intent, known in generator.assertions.items():
        if known.keys() >= set(names):
            return {"intent": intent, "faults": [name for name in names if name != intent]}
    every = dict.fromkeys(name for known in generator.assertions.values() for name in known)
    wrong = next((name for name in names if name not in every), None)
    problem = "no one intent has all these faults. Split the task."
    if wrong is not None:
        problem = f"the domain has no fault {wrong!r:.60}. {suggest(wrong, every)}"
    raise BadField("evaluation_criteria.env_assertions", problem)


def _scenario(given: Json) -> str:
    parts = [instructions := given["instructions"]]
    if isinstance(instructions, dict):
        keys = (key for key in StructuredInstructions.model_fields if instructions.get(key))
        parts = [f"{key.replace('_', ' ').capitalize()}: {instructions[key]}" for key in keys]
    return "\n\n".join(filter(None, [*parts, given.get("persona")]))
