"""What an episode needs from outside this package: models and an environment."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tausweep.episode.records import Check
from tausweep.episode.transcript import Json, Message, Role, Speaker

TRIES_FOR_A_USABLE_REPLY = 3


class Models(Protocol):
    """The models that one episode may call. Both methods raise EpisodeFault if no reply comes."""

    async def complete(
        self,
        role: Role,
        messages: list[Json],
        tools: Sequence[Json] = (),
        tool_choice: str | None = None,
        usable: Callable[[Message], bool] | None = None,
    ) -> Message:
        """Return the role's next message. One that is empty or not `usable` is asked for again."""

    async def call_for_tool(self, use: str, body: Json, usable: Callable[[Json], bool]) -> Json:
        """Return the reply to a request that a tool makes, as of its embedder or reranker."""


class ToolResult(NamedTuple):
    content: str
    error: bool


class Environment(Protocol):
    """The tools and the database of one episode."""

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        """Run a tool. A model's mistake, such as an unknown name, is a result with `error` set."""

    async def verify(self) -> list[Check]:
        """Check the end state: the database and the environment assertions."""

    def writes(self, tool: str) -> bool:
        """Say whether a tool changes the state."""

    def judge_request(self, messages: Sequence[Message]) -> list[Json]:
        """Return the messages that ask the judge about the task's judged assertions."""
        raise TypeError("this domain has no judged assertions")

    def close(self) -> None:
        """Release what the episode held."""
        return
