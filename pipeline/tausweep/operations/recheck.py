"""Checks stored episodes again. Runs in a process that hosts the source, and calls no model."""

import contextlib
import functools
import json
from dataclasses import dataclass, replace

from tausweep.benchmarks.catalog import open_domain
from tausweep.benchmarks.probes import with_triviality
from tausweep.benchmarks.protocol import HostedDomain, Services
from tausweep.benchmarks.sources import open_source
from tausweep.benchmarks.tau2.tasks import without_nulls
from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.grading import GRADED_ENDINGS, check_episode
from tausweep.episode.ports import Check
from tausweep.episode.replay import replay
from tausweep.episode.task import PromptSet, Rules, Task
from tausweep.episode.transcript import Json, Message
from tausweep.errors import InputError


@dataclass
class Stored:
    domain: str
    options: Json
    mode: str
    task_id: str
    definition: Json | None
    attributes: Json
    messages: list[Message]
    ending: str


@dataclass
class Rechecked:
    task: Task
    rules: Rules
    scene: PromptSet | None
    checks: list[Check]
    flags: list[str]
    judge_request: list[Json] | None = None
    same_assertions: bool = True  # as the stored task's, so that the stored verdicts hold


def describe_source(source: str, domains: dict[str, Json]) -> Json:
    benchmark = open_source(source)
    hashes = {
        n: open_domain(benchmark, n, options, True).content_hash() for n, options in domains.items()
    }
    return benchmark.describe() | {"content_hash": hashes}


def recheck(source: str, episodes: list[Stored], fresh_tasks: bool) -> list[Rechecked | None]:
    """None for an episode whose task is neither stored nor in the source."""
    benchmark = open_source(source)

    @functools.cache
    def checker(name: str, options: str) -> _Checker:
        return _Checker(open_domain(benchmark, name, json.loads(options), True), fresh_tasks)

    async def check_all() -> list[Rechecked | None]:
        return [await checker(e.domain, json.dumps(e.options)).check(e) for e in episodes]

    return run_to_end(check_all())


class _Checker:
    def __init__(self, domain: HostedDomain, fresh_tasks: bool) -> None:
        self.domain = domain
        self.fresh_tasks = fresh_tasks
        self.todays = {task.id: task for task in domain.every_task()}
        self._tasks: dict[str, Task] = {}

    async def check(self, episode: Stored) -> Rechecked | None:
        today = self.todays.get(episode.task_id) or self.domain.find(episode.task_id)
        if episode.attributes.get("split") and self.domain.rules.original:  # ids restart in each
            split = self.domain.tasks(episode.attributes["split"])
            today = next((task for task in split if task.id == episode.task_id), None)
        try:
            then = episode.definition and await self._task(episode, episode.definition)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"--source: cannot read the stored task {episode.task_id}: {error!r:.300}"
            ) from None
        task = then or None
        if self.fresh_tasks or not then:
            task = today and await self._task(
                replace(episode, attributes=dict(today.attributes)), today.definition
            )
        if task is None:
            return None
        scene = self.domain.scene(task, episode.mode)
        result = Rechecked(task, self.domain.rules, scene, [], [])
        result.same_assertions = not then or then.judged == task.judged
        if then and today and _told(then) != _told(today):
            result.flags.append("scenario_changed")
        if episode.ending not in GRADED_ENDINGS:
            return result
        given = len((task.definition.get("initial_state") or {}).get("message_history") or [])
        with contextlib.closing(await self.domain.open(task, episode.mode, Services())) as world:
            differences = await replay(episode.messages, given, world, self.domain.replays)
            result.checks = await check_episode(task, self.domain.rules, episode.messages, world)
            if task.needs_judge:
                result.judge_request = world.judge_request(episode.messages)
        if differences:
            result.checks.append(Check("replay", "tool results", False, differences=differences))
            result.flags.append("tool_results_differ")
        return result

    async def _task(self, episode: Stored, definition: Json) -> Task:
        key = json.dumps([episode.task_id, definition])
        if key not in self._tasks:
            task = self.domain.parse(episode.task_id, definition, episode.attributes)
            self._tasks[key] = await with_triviality(self.domain, task)
        return self._tasks[key]


def _told(task: Task) -> object:
    """What the customer is told, and the state that they start in."""
    return task.scenario, without_nulls(task.definition.get("initial_state"))
