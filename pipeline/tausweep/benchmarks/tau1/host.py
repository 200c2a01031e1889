"""Hosts a checkout of the original τ-bench."""

import copy
import functools
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tausweep.benchmarks.hosting import bare_package, stubbed
from tausweep.benchmarks.overlay import Shared, Table, touched_records
from tausweep.benchmarks.own.fields import parameters_of, read_call, typed_by_looks
from tausweep.benchmarks.protocol import Benchmark, HostedDomain, Release, Services
from tausweep.benchmarks.provenance import commit_of, hash_files
from tausweep.benchmarks.tau1.runner import Tau1Runner
from tausweep.benchmarks.tau1.tasks import RESPOND, read_task
from tausweep.benchmarks.tool_execution import in_fork, may_hang
from tausweep.episode.difference import check_database
from tausweep.episode.interfaces import Environment, ToolResult
from tausweep.episode.records import Check
from tausweep.episode.task import STOP, PromptSet, Rules, Task
from tausweep.episode.transcript import Json, Speaker
from tausweep.episode.writes import named_like_a_write
from tausweep.errors import InputError, suggest


class Tau1(Benchmark):
    """Imports the environments of a checkout, without its runner."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        bare = bare_package("tau_bench", checkout / "tau_bench")
        if list(sys.modules.setdefault("tau_bench", bare).__path__) != bare.__path__:
            raise RuntimeError("this process already hosts another τ-bench")
        # Its simulator imports LiteLLM, which we never let it call.
        with stubbed("litellm", completion=None):
            importlib.import_module("tau_bench.envs")

    def release(self) -> Release:
        return Release("tau1", "tau_bench", commit=commit_of(self.checkout))

    def domains(self) -> list[str]:
        return sorted(file.parent.name for file in self.checkout.glob("tau_bench/envs/*/env.py"))

    def domain(self, name: str, options: Json, grading_only: bool = False) -> HostedDomain:
        if options:
            raise InputError(f"options.{min(options)}: τ-bench's domains have none. Remove it.")
        return Tau1Domain(name, self.checkout / "tau_bench/envs" / name)


class Tau1Domain(HostedDomain):
    rules = Rules(
        max_steps=30,
        max_errors=None,
        stop_words=(STOP,),
        sends_seed=False,
        params={"agent": {"temperature": 0.0}},
    )

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self.template = self._build("test")
        self.references: dict[Task, Any] = {}

    def _build(self, split: str) -> Any:
        envs: Any = sys.modules["tau_bench.envs"]
        # The human user is the one that calls no model when it is made.
        return envs.get_env(self.name, "human", "", task_split=split, task_index=0)

    def content_hash(self) -> str:
        return hash_files(f for f in self.folder.rglob("*") if not f.name.startswith("tasks"))

    def tasks(self, split: str | None) -> list[Task]:
        splits = [file.stem.removeprefix("tasks_") for file in self.folder.glob("tasks_*.py")]
        split = "test" if split in (None, "base") else str(split)
        if split not in splits:
            raise InputError(f"split: {self.name} has no split {split!r}. {suggest(split, splits)}")
        tasks = (self.template if split == "test" else self._build(split)).tasks
        attributes = {"split": split}
        return [self.parse(str(n), task.model_dump(), attributes) for n, task in enumerate(tasks)]

    def parse(self, task_id: str, definition: Json, attributes: Json) -> Task:
        writes = sum(named_like_a_write(action["name"]) for action in definition["actions"])
        return read_task(task_id, definition, attributes | {"writes": writes})

    def task_schema(self) -> Json:
        schema: Json = sys.modules["tau_bench.types"].Task.model_json_schema()
        schema["properties"]["id"] = {"type": "string"}
        return schema

    def own_definition(self, fields: Json) -> Json:
        tools = parameters_of(self.template.tools_info)
        for number, action in enumerate(fields["actions"]):
            if action["name"] != RESPOND:
                read_call(action, ("name", "kwargs"), tools, f"actions.{number}")
        kind = sys.modules["tau_bench.types"].Task
        return dict(kind.model_validate(typed_by_looks(fields)).model_dump(mode="json"))

    def finder(self, split: str | None) -> Callable[[str], Task | None]:
        return {task.id: task for task in self.tasks(split)}.get  # ids restart in each split

    def runner(self, mode: str) -> Tau1Runner:
        return Tau1Runner(tuple(self.template.terminate_tools))

    def prompts(self, task: Task, mode: str) -> PromptSet | None:
        if mode != "default":
            return None
        kind = importlib.import_module("tau_bench.envs.user").LLMUserSimulationEnv
        simulator = object.__new__(kind)
        simulator.generate_next_message = lambda messages: None
        simulator.reset(task.scenario)
        prompt, greeting = (message["content"] for message in simulator.messages)
        wiki = self.template.wiki
        return PromptSet(wiki, wiki, self.template.tools_info, prompt, [], [], greeting)

    def database_text(self, task: Task) -> str:
        return json.dumps(self.template.data)

    async def open(self, task: Task, mode: str, services: Services) -> Environment:
        return Tau1Environment(self, task)

    @functools.cached_property
    def shared(self) -> dict[str, Shared]:
        return {name: Shared(records) for name, records in self.template.data.items()}

    def world(self) -> Any:
        """Return an environment that only runs tools, on a copy-on-write view of the data."""
        world = copy.copy(self.template)
        world.data = {name: Table(table) for name, table in self.shared.items()}
        world.actions, world.terminate_tools, world.user = [], [], None
        return world


class Tau1Environment(Environment):
    def __init__(self, domain: Tau1Domain, task: Task) -> None:
        self.domain = domain
        self.task = task
        self.world = domain.world()

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        if may_hang(name, arguments):
            return await in_fork(lambda: _step(self.world, name, arguments))
        return _step(self.world, name, arguments)

    async def verify(self) -> list[Check]:
        if self.task not in self.domain.references:
            self.domain.references[self.task] = world = self.domain.world()
            for action in copy.deepcopy(self.task.actions):  # tools write into their arguments
                _step(world, action.name, action.arguments)
        expected, actual = {}, {}
        for name, table in self.domain.references[self.task].data.items():
            expected[name], actual[name] = touched_records(table, self.world.data[name])
        return [check_database(expected, actual)]

    def writes(self, tool: str) -> bool:
        return named_like_a_write(tool)


def _step(world: Any, name: str, arguments: Json) -> ToolResult:
    types: Any = sys.modules["tau_bench.types"]
    if name == types.RESPOND_ACTION_NAME:
        return ToolResult(f"Error: {name} is not a tool.", True)
    text = world.step(types.Action(name=name, kwargs=arguments)).observation
    return ToolResult(text, name not in world.tools_map or text.startswith("Error"))
