"""Offers the fixture domain as a benchmark."""

import functools
import inspect
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from fixture_domain import prompts
from fixture_domain.tasks import all_tasks, initial_world, read_task
from fixture_domain.world import TOOLS, WRITING, Refused, Tool, World
from tausweep.benchmarks.protocol import Benchmark, HostedDomain, Release, Services
from tausweep.episode.difference import check_database
from tausweep.episode.interfaces import Environment, ToolResult
from tausweep.episode.records import Check
from tausweep.episode.task import DONE_TOOL, PromptSet, Rules, Task, tool_schema
from tausweep.episode.transcript import Json, Message, Speaker
from tausweep.errors import InputError

REVISION = "1"


class Fixture(Benchmark):
    default_domains = ("broadband",)

    def release(self) -> Release:
        return Release("plugin", "fixture", REVISION)

    def domains(self) -> list[str]:
        return list(self.default_domains)

    def domain(self, name: str, options: Json, grading_only: bool = False) -> HostedDomain:
        if options:
            raise InputError(
                f"options.{min(options)}: the fixture domain has no options. Remove it."
            )
        return Broadband()


class Broadband(HostedDomain):
    rules = Rules()

    def __init__(self) -> None:
        self.schemas = {
            owner: [
                tool_schema(name, tool.__doc__, _parameters(tool).model_json_schema())
                for name, tool in tools.items()
            ]
            for owner, tools in TOOLS.items()
        }
        done = tool_schema(DONE_TOOL, "Close the ticket.", {"type": "object", "properties": {}})
        self.solo_schemas = [*self.schemas["assistant"], *self.schemas["user"], done]

    def content_hash(self) -> str:
        return REVISION

    def tasks(self, split: str | None) -> list[Task]:
        if split not in (None, "base"):
            raise InputError(f"split: the fixture domain has no split {split!r}. Remove it.")
        return all_tasks()

    def parse(self, task_id: str, definition: Json, attributes: Json) -> Task:
        return read_task(task_id, definition)

    def database_text(self, task: Task) -> str:
        return json.dumps(asdict(initial_world(task).account))

    def prompts(self, task: Task, mode: str) -> PromptSet | None:
        if mode == "no-user":
            if task.facts or task.judged:  # there is nobody to tell, or to ask
                return None
            account = initial_world(task).account
            ticket = prompts.TICKET.format(name=account.name, phone=account.phone)
            prompt = prompts.SOLO_AGENT.format(policy=prompts.POLICY, ticket=ticket)
            return PromptSet(prompt, prompts.POLICY, self.solo_schemas, None, [], [])
        usual = PromptSet(
            prompts.AGENT.format(policy=prompts.POLICY),
            prompts.POLICY,
            self.schemas["assistant"],
            prompts.USER.format(scenario=task.scenario),
            self.schemas["user"],
            [Message("assistant", prompts.GREETING)],
        )
        if mode == "oracle-plan":
            whose = {"assistant": "yours", "user": "the customer's"}
            steps = [
                f"- {a.name} {json.dumps(a.arguments)} ({whose[a.requestor]})" for a in task.actions
            ]
            plan = prompts.PLAN.format(steps="\n".join(steps))
            return replace(usual, agent_prompt=usual.agent_prompt + plan)
        return usual

    async def open(self, task: Task, mode: str, services: Services) -> Environment:
        return BroadbandEnvironment(task, mode == "no-user")


class BroadbandEnvironment(Environment):
    def __init__(self, task: Task, solo: bool) -> None:
        self.task = task
        self.solo = solo
        self.world = initial_world(task)

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        tools = TOOLS["assistant"] | TOOLS["user"] if self.solo else TOOLS[requestor]
        if name not in tools:
            return ToolResult(f"Error: you have no tool named {name}.", True)
        return _use(tools[name], self.world, arguments)

    async def verify(self) -> list[Check]:
        reference = initial_world(self.task)
        for action in self.task.actions:
            _use(TOOLS[action.requestor][action.name], reference, action.arguments)
        return [
            check_database(asdict(reference.account), asdict(self.world.account)),
            Check("assertion", "a web page loads", self.world.online),
        ]

    def writes(self, tool: str) -> bool:
        return tool in WRITING

    def judge_request(self, messages: Sequence[Message]) -> list[Json]:
        lines = [
            " ".join([f"{m.role}:", m.content or "", *(f"[calls {c.name}]" for c in m.tool_calls)])
            for m in messages
        ]
        question = "\n".join([*lines, "", "expectedOutcomes:", json.dumps(self.task.judged)])
        return [{"role": "system", "content": prompts.JUDGE}, {"role": "user", "content": question}]


def _use(tool: Tool, world: World, arguments: Json) -> ToolResult:
    try:
        result = tool(world, **dict(_parameters(tool).model_validate(arguments)))
    except ValidationError as invalid:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
        return ToolResult(f"Error: {'; '.join(problems)}", True)
    except Refused as refusal:
        return ToolResult(f"Error: {refusal}", True)
    return ToolResult(result if isinstance(result, str) else json.dumps(result), False)


@functools.cache
def _parameters(tool: Tool) -> type[BaseModel]:
    _, *parameters = inspect.signature(tool).parameters.values()
    fields: dict[str, Any] = {
        parameter.name: (parameter.annotation, ...) for parameter in parameters
    }
    return create_model("parameters", __config__=ConfigDict(extra="forbid"), **fields)
