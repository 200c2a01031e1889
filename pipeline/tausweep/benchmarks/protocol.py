"""What a source of tasks provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tausweep.episode.ports import Environment, Models
from tausweep.episode.task import PromptSet, Rules, Task
from tausweep.episode.transcript import Json
from tausweep.job import schema


@dataclass(frozen=True)
class Services:
    """What a worker lends to an episode's tools. Grading alone needs none of it."""

    models: Models | None = None
    setup: Callable[[], Models] | None = None  # for calls that all episodes share, if it has any
    tool_timeout: float | None = None
    redact: Callable[[str], str] = str


class HostedDomain(Protocol):
    """Loaded once in a process, and shared by all its episodes."""

    rules: Rules

    def content_hash(self) -> str:
        """A digest of the tools and data. Tasks and prompts are compared one by one."""

    def tasks(self, split: str | None) -> list[Task]:
        """The tasks of a split, or of the source's default one."""

    def offer(self, entry: schema.BenchmarkConfig) -> list[Task]:
        """The tasks that a job picks from. A generator makes only those that are asked for."""
        return self.tasks(entry.split)

    def find(self, task_id: str) -> Task | None:
        """A task that `every_task` does not list, since it is made on demand."""
        return None

    def every_task(self) -> list[Task]:
        """The tasks of all splits, where their ids tell them apart."""
        return self.tasks(None)

    def parse(self, task_id: str, definition: Json, attributes: Json) -> Task:
        """A task from its stored definition."""

    def scene(self, task: Task, mode: str) -> PromptSet | None:
        """The start of an episode, or None if the task cannot be played in this mode."""

    def database_text(self, task: Task) -> str:
        """Everything in the database when the task starts."""

    def tool_models(self) -> Mapping[str, Json]:
        """The models that its tools call, by use, each in the form of a job's."""
        return {}

    def replays(self, tool: str) -> bool:
        """Whether a stored call of this tool is run again for a re-grade."""
        return True

    async def open(self, task: Task, mode: str, services: Services) -> Environment: ...


class Benchmark(Protocol):
    @property
    def default_domains(self) -> Sequence[str]: ...

    def describe(self) -> Json:
        """Its `name`, `version` and `commit`, for the manifest."""

    def domains(self) -> list[str]: ...

    def domain(self, name: str, options: Json, grading_only: bool = False) -> HostedDomain:
        """For `grading_only`, options that do not bear on grading need no prerequisites."""
