"""Hosts one domain of the original τ-bench: its tasks, its prompts and its tools."""

import copy
import functools
import importlib
import inspect
import json
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tausweep.benchmarks.overlay import Shared, Table, touched_records
from tausweep.benchmarks.own.fields import parameters_of, read_call, typed_by_looks
from tausweep.benchmarks.protocol import OWN_SPLIT, HostedDomain, Services
from tausweep.benchmarks.provenance import hash_files
from tausweep.benchmarks.tau1.runner import Tau1Runner
from tausweep.benchmarks.tau1.tasks import RESPOND, read_task
from tausweep.benchmarks.tool_execution import in_fork, may_hang
from tausweep.benchmarks.working_directory import names_relative_paths, working_in
from tausweep.episode.difference import check_database
from tausweep.episode.interfaces import Environment, ToolResult
from tausweep.episode.records import Check
from tausweep.episode.task import STOP, PromptSet, Rules, Task
from tausweep.episode.transcript import Json, Speaker
from tausweep.episode.writes import named_like_a_write
from tausweep.errors import InputError, suggest

# These domains have large databases, and their tools are known to take a view of them.
_COPY_ON_WRITE = ("airline", "retail")


class Tau1Domain(HostedDomain):
    rules = Rules(
        max_steps=30,
        max_errors=None,
        stop_words=(STOP,),
        sends_seed=False,
        params={"agent": {"temperature": 0.0}},
    )

    def __init__(self, name: str, checkout: Path, split: str = "test") -> None:
        self.name, self.checkout = name, checkout
        self.folder = checkout / "tau_bench/envs" / name
        relative = names_relative_paths(self.folder.rglob("*.py"), checkout)
        self.root = checkout if relative or name not in _COPY_ON_WRITE else None
        self._built: dict[str, Any] = {}  # each split's environment, or the error that it gave
        self._by_split: dict[str, Tau1Domain] = {split: self}
        environments = map(self._environment, [split, *self._likely_splits()])
        self.template: Any = next(filter(None, environments), None)
        if self.template is None:
            raise self._built[split]
        if not self.folder.is_dir():
            self.folder = Path(inspect.getfile(type(self.template))).parent
        self.references: dict[Task, Any] = {}

    def _domain_of(self, task: Task) -> "Tau1Domain":
        """Return the domain as it is built for a task's split, which may have data of its own."""
        split = str(task.attributes.get("split", OWN_SPLIT))
        if split not in (OWN_SPLIT, *self._by_split):
            self._by_split[split] = Tau1Domain(self.name, self.checkout, split)
        return self._by_split.get(split, self)

    def warnings(self) -> list[str]:
        base = getattr(sys.modules.get("tau_bench.envs.base"), "Env", None)
        return [
            f"source: {self.name} has its own `{name}`, which tausweep does not call. "
            "Rewards may differ from those of the source's runner."
            for name in ("reset", "calculate_reward", "get_data_hash")
            if getattr(type(self.template), name, None) is not getattr(base, name, None)
        ]

    def _likely_splits(self) -> list[str]:
        files = sorted(file.stem.removeprefix("tasks_") for file in self.folder.glob("tasks_*.py"))
        return list(dict.fromkeys(["test", "train", "dev", *files]))

    def _environment(self, split: str) -> Any:
        """Ask the source for the environment of a split. Return None if it refuses."""
        if split not in self._built:
            get_env = sys.modules["tau_bench.envs"].get_env
            # The human user is the one that calls no model when it is made.
            given: Json = {"user_strategy": "human", "user_model": "", "task_index": 0}
            if "user_provider" in inspect.signature(get_env).parameters:
                given["user_provider"] = None
            try:
                with working_in(self.root):
                    self._built[split] = get_env(self.name, task_split=split, **given)
            except Exception as error:
                self._built[split] = error
        return None if isinstance(self._built[split], Exception) else self._built[split]

    def _has_split(self, split: str) -> bool:
        """Say whether the source takes this split, and does not give its test tasks for any."""
        environment, test = self._environment(split), self._environment("test")
        return bool(environment) and (
            split == "test" or not test or test.tasks != environment.tasks
        )

    def content_hash(self) -> str:
        return hash_files(f for f in self.folder.rglob("*") if not f.name.startswith("tasks"))

    def tasks(self, split: str | None) -> list[Task]:
        split = "test" if split in (None, "base") else str(split)
        if not self._has_split(split):
            error = self._built[split]
            if isinstance(error, SyntaxError | OSError | ValidationError):
                raise error  # it has the split, and fails to load it
            fix = suggest(split, filter(self._has_split, self._likely_splits()))
            raise InputError(f"split: {self.name} has no split {split!r}. {fix}")
        tasks = self._environment(split).tasks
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

    def source_finder(self, split: str | None) -> Callable[[str], Task | None]:
        tasks = self.tasks(split) if split or self._has_split("test") else []
        return {task.id: task for task in tasks}.get  # ids restart in each split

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
        built = self._domain_of(task).template
        return PromptSet(built.wiki, built.wiki, built.tools_info, prompt, [], [], greeting)

    def database_text(self, task: Task) -> str:
        return json.dumps(self._domain_of(task).template.data, default=str)

    async def open(self, task: Task, mode: str, services: Services) -> Environment:
        return Tau1Environment(self._domain_of(task), task)

    @functools.cached_property
    def shared(self) -> dict[str, Shared]:
        tables = self.template.data.items() if self.name in _COPY_ON_WRITE else ()
        return {name: Shared(records) for name, records in tables if isinstance(records, dict)}

    @functools.cached_property
    def _other_data(self) -> bytes:
        return pickle.dumps({k: v for k, v in self.template.data.items() if k not in self.shared})

    def world(self) -> Any:
        """Return an environment that only runs tools, on a view or a copy of the data."""
        world = copy.copy(self.template)
        views = {name: Table(table) for name, table in self.shared.items()}
        world.data = views | pickle.loads(self._other_data)
        world.actions, world.terminate_tools, world.user = [], [], None
        return world


class Tau1Environment(Environment):
    def __init__(self, domain: Tau1Domain, task: Task) -> None:
        self.domain = domain
        self.task = task
        self.world = domain.world()

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        step = functools.partial(self._step, self.world, name, arguments)
        return await in_fork(step) if may_hang(name, arguments) else step()

    async def verify(self) -> list[Check]:
        if self.task not in self.domain.references:
            self.domain.references[self.task] = world = self.domain.world()
            for action in copy.deepcopy(self.task.actions):  # tools write into their arguments
                if action.name not in self.domain.template.terminate_tools:  # as upstream
                    self._step(world, action.name, action.arguments)
        expected, actual = dict(self.domain.references[self.task].data), dict(self.world.data)
        for name in self.domain.shared.keys() & expected.keys() & actual.keys():
            expected[name], actual[name] = touched_records(expected[name], actual[name])
        return [check_database(expected, actual)]

    def writes(self, tool: str) -> bool:
        return named_like_a_write(tool)

    def _step(self, world: Any, name: str, arguments: Json) -> ToolResult:
        if name == RESPOND:
            return ToolResult(f"Error: {name} is not a tool.", True)
        action = sys.modules["tau_bench.types"].Action(name=name, kwargs=arguments)
        with working_in(self.domain.root):
            text = world.step(action).observation
        return ToolResult(text, name not in world.tools_map or text.startswith("Error"))
