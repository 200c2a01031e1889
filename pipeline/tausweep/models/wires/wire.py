"""The one interface behind which calls are made."""

from typing import NamedTuple, Protocol

from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.models.encoding import Encoder
from tausweep.models.endpoint import Endpoint
from tausweep.models.replies import Reply


class Request(NamedTuple):
    endpoint: Endpoint
    api_base: str | None
    api_key: str | None
    body: Json  # messages, tools and settings; or `input`, to embed it
    encoder: Encoder
    timeout: float
    task: Task  # for the stand-ins alone, as is `seed`
    seed: str


class Wire(Protocol):
    async def send(self, request: Request) -> Reply:
        """Make exactly one HTTP request. Raises ProviderFault, or TimeoutError at its timeout."""

    async def close(self) -> None: ...
