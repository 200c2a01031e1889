"""Lets a lab's own class speak for the agent or the customer. Its calls go through the gateway."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import orjson

from tausweep.episode.ports import ContextOverflow, EpisodeFault, Role, UnusableReply
from tausweep.episode.transcript import Json, Message
from tausweep.job.schema import check_params
from tausweep.models.calls import EpisodeCalls
from tausweep.models.replies import read_message


class Turn:
    """What a plug-in's `reply` is given. It may change anything here: they are its own copies.

    `messages` is the conversation so far in OpenAI's form, with the system prompt first and this
    party as the assistant. `tools` are the schemas of its tools. `seed` is the trial's.
    """

    def __init__(self, speaker: "_Speaker", messages: list[Json], tools: Sequence[Json]) -> None:
        self.messages: list[Json] = orjson.loads(orjson.dumps(messages))
        self.tools: list[Json] = orjson.loads(orjson.dumps(tools))
        self.seed = speaker.calls.trial_seed
        self._speaker = speaker

    async def model(
        self, messages: Sequence[Json], tools: Sequence[Json] = (), **params: Any
    ) -> Json:
        """Call this level's model, and return its message, which can be a `reply` as it is.

        `params` go over the job's. Limits, retries, the cache and the ledger apply.
        """
        return await self._speaker.ask(list(messages), tools, check_params(params))


class _Speaker:
    """One plug-in in one episode."""

    def __init__(self, make: Callable[[], Any], role: Role, calls: EpisodeCalls) -> None:
        self.make = make
        self.role = role
        self.calls = calls
        self.plugin: Any = None
        self.tool_choice: str | None = None
        self.outage: EpisodeFault | None = None
        self.patience = calls.gateway.settings.timeouts.call
        self.clock: asyncio.Timeout | None = None
        self.waiting = 0  # calls of the model, during which the clock stands still

    async def speak(
        self, messages: list[Json], tools: Sequence[Json], choice: str | None
    ) -> Message:
        if self.plugin is None:
            self.plugin = self.make()
        self.tool_choice = choice
        before = len(self.calls.calls)
        try:
            async with asyncio.timeout(self.patience) as self.clock:
                reply = self.plugin.reply(Turn(self, messages, tools))
                reply = await reply if inspect.isawaitable(reply) else reply
        except Exception as error:
            if self.outage is None and self.clock and self.clock.expired():
                raise TimeoutError("the plug-in outlasted `timeouts.call`") from error
            if self.outage is None:
                raise
        finally:
            self.clock = None
        if self.outage:  # even if the plug-in caught it: an outage must never be graded
            raise self.outage
        message = _read(reply, self.plugin)
        message.call = len(self.calls.calls) - 1 if len(self.calls.calls) > before else None
        return message

    async def ask(self, messages: list[Json], tools: Sequence[Json], params: Json) -> Json:
        if self.role not in self.calls.endpoints:
            raise ValueError("this simulator has no `model` in the job")
        self._wait(1)
        try:
            params = params if tools else params | {"tool_choice": None}  # an error without tools
            message = await self.calls.complete(
                self.role, messages, tools, self.tool_choice, params=params
            )
        except EpisodeFault as failure:
            if not isinstance(failure, ContextOverflow | UnusableReply):
                self.outage = failure
            raise
        finally:
            self._wait(-1)
        return _Reply(message)

    def _wait(self, change: int) -> None:
        self.waiting += change
        if self.clock and not self.clock.expired():
            now = asyncio.get_running_loop().time()
            self.clock.reschedule(None if self.waiting else now + self.patience)


class _Reply(dict[str, Any]):
    """A message as it goes back to its model. Its reasoning rides beside it, for the transcript."""

    def __init__(self, message: Message) -> None:
        super().__init__(role="assistant", content=message.content, **message.carry)
        self.reasoning, self.carry = message.reasoning, message.carry
        if message.tool_calls:
            self["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                    **c.carry,
                }
                for c in message.tool_calls
            ]


def _read(reply: object, plugin: object) -> Message:
    fields = {"content": reply} if isinstance(reply, str) else reply
    message = (
        read_message(json.loads(json.dumps(fields)), False) if isinstance(fields, dict) else None
    )
    if not message or not (message.has_text or message.tool_calls):
        raise TypeError(
            f"{type(plugin).__name__}.reply must return text, or a message with `content` or "
            f"`tool_calls`. It returned {reply!r:.200}"
        )
    if isinstance(reply, _Reply):
        message.reasoning, message.carry = message.reasoning or reply.reasoning, reply.carry
    return message


class Plugged:
    """An episode's models, with plug-ins in front of some roles."""

    def __init__(self, calls: EpisodeCalls, makers: Mapping[Role, Callable[[], Any]]) -> None:
        self.calls = calls
        self.call_for_tool = calls.call_for_tool
        self.speakers = {role: _Speaker(make, role, calls) for role, make in makers.items()}

    async def complete(
        self,
        role: Role,
        messages: list[Json],
        tools: Sequence[Json] = (),
        tool_choice: str | None = None,
        usable: Callable[[Message], bool] | None = None,
    ) -> Message:
        if role in self.speakers:
            return await self.speakers[role].speak(messages, tools, tool_choice)
        return await self.calls.complete(role, messages, tools, tool_choice, usable)
