"""What an episode needs from outside: models and an environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tausweep.episode.task import CheckKind
from tausweep.episode.transcript import Json, Message, Speaker

Role = Literal["agent", "user", "judge", "tool", "reviewer"]


class EpisodeFault(Exception):
    """The episode cannot be graded, through no fault of the agent. Its trial is missing."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


class ContextOverflow(EpisodeFault):
    """The conversation no longer fits the model."""


class UnusableReply(EpisodeFault):
    """The model was asked several times, and no reply could be used."""


class Models(Protocol):
    async def complete(
        self,
        role: Role,
        messages: list[Json],
        tools: Sequence[Json] = (),
        tool_choice: str | None = None,
        usable: Callable[[Message], bool] | None = None,
    ) -> Message:
        """The next assistant message. A reply that is empty or not `usable` is asked for again."""

    async def call_for_tool(self, use: str, body: Json, usable: Callable[[Json], bool]) -> Json:
        """The reply to a request that a tool makes of its embedder or reranker."""


class ToolResult(NamedTuple):
    content: str
    error: bool


class Difference(NamedTuple):
    """A field that differs, with both values as JSON. None is a field that is absent."""

    path: str
    expected: str | None
    actual: str | None
    order_only: bool = False


@dataclass(slots=True)
class Check:
    kind: CheckKind | Literal["replay", "write"]
    subject: str
    passed: bool
    detail: str | None = None
    differences: list[Difference] = field(default_factory=list)


class Environment(Protocol):
    """One episode's world."""

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult: ...

    async def verify(self) -> list[Check]:
        """Check the end state: the database and the environment assertions."""

    def writes(self, tool: str) -> bool:
        """Whether a tool changes the state."""

    def judge_request(self, messages: Sequence[Message]) -> list[Json]:
        """The messages that ask the judge about the task's judged assertions."""

    def close(self) -> None:
        """Release what the episode held."""
        return
