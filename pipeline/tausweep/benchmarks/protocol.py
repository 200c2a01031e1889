"""Defines the interfaces that a source of tasks implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from tausweep.episode.interfaces import Environment, Models
from tausweep.episode.runner import EpisodeRunner
from tausweep.episode.task import PromptSet, Rules, Task
from tausweep.episode.transcript import Json
from tausweep.episode.turns import runner_for
from tausweep.errors import InputError
from tausweep.job.schema import BenchmarkConfig, Model

Family = Literal["builtin", "tau2", "tau1", "plugin"]
OWN_SPLIT = "own"  # the attribute `split` of a task that comes from a job's file


@dataclass(frozen=True)
class Release:
    """Identifies the code of a source, for the manifest."""

    family: Family
    name: str
    version: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class Services:
    """The services that a worker provides to an episode's tools. Grading alone needs none."""

    models: Models | None = None
    tool_timeout: float | None = None
    redact: Callable[[str], str] = str


class HostedDomain(Protocol):
    """One domain of a source. It is loaded once in a process, and all its episodes share it."""

    rules: Rules = Rules()
    solutions_are_verified: bool = False  # whether each of its tasks is known to be solvable
    needs_setup: bool = False  # whether `set_up` must be called before an episode is played
    prompts_are_exact: bool = True  # false if it was opened without options that shape its prompts

    def content_hash(self) -> str:
        """Return a digest of the tools and data. Tasks and prompts are compared one by one."""

    def warnings(self) -> list[str]:
        """Return what a job's author should know of this domain, each after a benchmark's key."""
        return []

    def tasks(self, split: str | None) -> list[Task]:
        """Return the tasks of a split, or of the source's default one."""

    def offer(self, entry: BenchmarkConfig) -> list[Task]:
        """Return the tasks that a job picks from. A generator makes only those that it asks for."""
        return self.tasks(entry.split)

    def finder(self, split: str | None) -> Callable[[str], Task | None]:
        """Return a function that finds today's version of a stored task of this split by its id."""
        if split == OWN_SPLIT:  # a task of the source's with the same id is another task
            return lambda _: None
        return self.source_finder(split)

    def source_finder(self, split: str | None) -> Callable[[str], Task | None]:
        """Return the `finder` for the source's tasks."""
        return {task.id: task for task in self.tasks(None)}.get

    def parse(self, task_id: str, definition: Json, attributes: Json) -> Task:
        """Make a task from its stored definition."""

    def prompts(self, task: Task, mode: str) -> PromptSet | None:
        """Return what an episode starts from, or None if the task does not have this mode."""

    def task_schema(self) -> Json:
        """Return the JSON Schema of a task in a job's file."""
        raise InputError("tasks: this source plays only its own tasks. Remove the key.")

    def own_definition(self, fields: Json) -> Json:
        """Return the definition of a task that fits `task_schema`, or raise BadField."""
        raise NotImplementedError

    def own_policy(self, text: str, task: Task) -> str:
        """Return the policy of a task, for a job that gives this text in place of the domain's."""
        return text

    def runner(self, mode: str) -> EpisodeRunner:
        """Return the runner that plays this mode."""
        return runner_for(mode)

    def database_text(self, task: Task) -> str:
        """Return everything that is in the database when the task starts."""

    def tool_models(self) -> Mapping[str, Model]:
        """Return the models that its tools call, by what they use them for."""
        return {}

    def replays(self, tool: str) -> bool:
        """Say whether a stored call of this tool is run again for a re-grade."""
        return True

    async def set_up(self, models: Models) -> None:
        """Make the model calls that all episodes share, such as those that build an index."""
        return

    async def open(self, task: Task, mode: str, services: Services) -> Environment:
        """Make the environment of one episode, in the task's initial state."""


class Benchmark(Protocol):
    """A source of domains: a release of an upstream codebase, the built-in one, or a plug-in."""

    default_domains: Sequence[str] = ()

    def release(self) -> Release:
        """Say which code this is."""

    def domains(self) -> list[str]:
        """Return the names of its domains."""

    def domain(self, name: str, options: Json, grading_only: bool = False) -> HostedDomain:
        """Load a domain. With `grading_only`, options that do not bear on grading are ignored."""
