"""The messages of an episode."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Speaker = Literal["assistant", "user"]


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, as the model wrote it
    carry: Json = field(default_factory=dict)  # provider fields that must go back with the call

    def parsed(self) -> Json | None:
        """The arguments, or None if they are not a JSON object."""
        try:
            arguments = json.loads(self.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


@dataclass(slots=True)
class Message:
    """Roles are the agent's view: it is the assistant, and the customer is the user."""

    role: Literal["assistant", "user", "tool"]
    content: str | None
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str | None = None
    requestor: Speaker | None = None  # whose tool call this answers
    error: bool = False
    reasoning: str | None = None
    carry: Json = field(default_factory=dict)  # signed thinking, for the speaker's own model only
    call: int | None = None  # its place in the episode's calls, if a model wrote it

    @property
    def has_text(self) -> bool:
        return bool(self.content and self.content.strip())


def storable(text: str) -> str:
    """Text without half surrogate pairs, which JSON can carry but UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
