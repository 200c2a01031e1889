"""Defines the interface that each provider's API is wrapped in."""

from typing import NamedTuple, Protocol

from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.models.encoding import Encoder
from tausweep.models.endpoint import Endpoint
from tausweep.models.replies import Reply


class Request(NamedTuple):
    """One request in OpenAI's Chat form, with all that a wire needs to send it."""

    endpoint: Endpoint
    api_base: str | None
    api_key: str | None
    body: Json  # messages, tools and settings; or `input`, to embed it
    opening: Json | None  # a user's message to put after the first message
    encoder: Encoder
    timeout: float
    task: Task | None  # for the stand-ins alone, as is `seed`
    seed: str


class Untranslatable(Exception):
    """A wire has no form for some part of a request, and sent nothing. LiteLLM then sends it."""


class Wire(Protocol):
    """Speaks one API. A worker has one of each kind, and the gateway does all the retrying."""

    async def send(self, request: Request) -> Reply:
        """Make exactly one HTTP request. Raises ProviderFault, or TimeoutError at its timeout."""

    async def close(self) -> None:
        """Close its connections."""
        return
