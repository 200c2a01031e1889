"""An episode's world in one of upstream's domains, and the checks on its end state."""

import asyncio
import contextlib
import copy
import json
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from tausweep.benchmarks.overlay import Table, touched_records
from tausweep.benchmarks.protocol import Services
from tausweep.benchmarks.tau2.importer import Generated, upstream
from tausweep.benchmarks.tau2.worlds import COPY_ON_WRITE, World, Worlds
from tausweep.benchmarks.tool_execution import RAN_AWAY, in_child, in_thread, may_run_away
from tausweep.episode.difference import check_database
from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.episode.interfaces import Environment, ToolResult
from tausweep.episode.records import Check
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json, Message, Speaker

T = TypeVar("T")


class Tau2Environment(Environment):
    world: World

    def __init__(self, worlds: Worlds, task: Task, solo: bool, services: Services) -> None:
        self.worlds = worlds
        self.task = task
        self.solo = solo
        self.services = services
        self.calls: list[tuple[Speaker, str, str]] = []

    async def start(self) -> Self:
        self.world = await self.run(lambda: self.worlds.start(self.task, self.solo))
        return self

    async def run(self, work: Callable[[], T]) -> T:
        return work() if self.worlds.quick else await in_thread(work)

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        self.calls.append((requestor, name, json.dumps(arguments)))

        def tool() -> ToolResult:
            return self.respond(self.world, requestor, name, arguments)

        reads = self.worlds.marks.get(name) in ("read", "generic", "think")
        if reads and may_run_away(name, arguments):
            return await in_child(tool)
        if self.worlds.quick:
            return tool()
        try:
            return await asyncio.wait_for(in_thread(tool), self.services.tool_timeout)
        except TimeoutError:
            if reads:
                return RAN_AWAY
            # Its thread may yet write, so no end state of this episode can be trusted.
            detail = f"{name} outlasted `timeouts.tool`"
            raise EpisodeFault(Reason.TOOL_TIMEOUT, Blame.TOOL, detail) from None

    def respond(self, world: World, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        call = SimpleNamespace(id="", name=name, arguments=arguments, requestor=requestor)
        with world.acting(reading=self.worlds.marks.get(name) == "read") as environment:
            result = environment.get_response(call)
            if result.error:  # upstream's loop syncs after every step, its tools only on success
                environment.sync_tools()
        return ToolResult(result.content, result.error)

    async def verify(self) -> list[Check]:
        return await self.run(self.check_end_state)

    def check_end_state(self) -> list[Check]:
        criteria = self.worlds.parse(self.task).evaluation_criteria
        if criteria is None or (criteria.actions is None and criteria.env_assertions is None):
            return []
        world = self.graded_world()
        checks = [check_database(*_contents(self.reference(), world))]
        with world.acting() as environment:
            for assertion in copy.deepcopy(criteria.env_assertions or []):
                detail = json.dumps(assertion.arguments, default=str)
                try:
                    passed = environment.run_env_assertion(assertion, raise_assertion_error=False)
                except Exception as error:  # as on a record that the agent never made
                    passed, detail = False, f"{detail} raised {error!a}"
                checks.append(Check("assertion", assertion.func_name, passed, detail))
        return checks

    def graded_world(self) -> World:
        """τ³-bench grades a replay of only the calls marked as mutating, and some others write."""
        mutates = getattr(self.world.environment, "_is_mutating_tool", None)
        if mutates is None or self.worlds.name in COPY_ON_WRITE:
            return self.world
        world = self.worlds.start(self.task, self.solo)
        for requestor, name, arguments in self.calls:
            if name in self.worlds.marks and mutates(name):
                self.respond(world, requestor, name, json.loads(arguments))
        return world

    def reference(self) -> World:
        if self.task not in self.worlds.references:
            world = self.worlds.start(self.task, solo=False)
            for action in copy.deepcopy(self.task.actions):
                reading = self.worlds.marks.get(action.name) == "read"
                # As upstream: a reference action that raises is passed over. `audit` lists them.
                with world.acting(reading) as environment, contextlib.suppress(Exception):
                    environment.make_tool_call(action.name, action.requestor, **action.arguments)
            self.worlds.references[self.task] = world
        return self.worlds.references[self.task]

    def writes(self, tool: str) -> bool:
        return self.worlds.marks.get(tool) == "write"

    def judge_request(self, messages: Sequence[Message]) -> list[Json]:
        """Upstream's judge writes its prompt inside the function that sends it."""
        judge = upstream("evaluator.evaluator_nl_assertions").NLAssertionsEvaluator
        try:
            judge.evaluate_nl_assertions(messages, list(self.task.judged))
        except Generated as request:
            return [{"role": sent.role, "content": sent.content} for sent in request.args[0]]
        raise EpisodeFault(Reason.ERROR, Blame.HARNESS, "the source's judge asked no model")


def _contents(expected: World, actual: World) -> tuple[Json, Json]:
    """Both worlds' databases as plain data, less the records that neither touched."""
    contents: tuple[Json, Json] = {}, {}
    seen = []
    for prefix, toolkit in expected.toolkits().items():
        pair = [toolkit.db, actual.toolkits()[prefix].db]
        if toolkit.db is None or list(map(id, pair)) in seen:
            continue
        seen.append(list(map(id, pair)))
        cut: dict[str, Any] = {
            name: touched_records(table, getattr(pair[1], name))
            for name, table in toolkit.db
            if Table in (type(table), type(getattr(pair[1], name)))
        }
        for side, database in enumerate(pair):
            view = database.model_copy(update={name: tables[side] for name, tables in cut.items()})
            contents[side].update({prefix + name: t for name, t in view.model_dump().items()})
    return contents
