"""Lets a lab's own class speak for the agent or the customer. Its calls go through the gateway."""

import asyncio
import copy
import importlib
import inspect
import json
from collections.abc import Sequence
from typing import Any

import orjson

from tausweep.episode.faults import Blame, EpisodeFault, blaming
from tausweep.episode.interfaces import TRIES_FOR_A_USABLE_REPLY
from tausweep.episode.participant import Participant, View
from tausweep.episode.transcript import Json, Message, Role
from tausweep.job.params import check_params
from tausweep.job.references import PluginReference
from tausweep.models.calls import EpisodeCalls
from tausweep.models.replies import read_message

_MESSAGE_KEYS = ("role", "content", "tool_calls", "refusal")


class Turn:
    """What a plug-in's `reply` is given. It may change anything here: they are its own copies.

    `messages` is the conversation so far in OpenAI's form, with the system prompt first and this
    party as the assistant. `tools` are the schemas of its tools. `seed` is the trial's.
    """

    def __init__(self, participant: "PluginParticipant", view: View) -> None:
        self.messages: list[Json] = orjson.loads(orjson.dumps(view.history))
        self.tools: list[Json] = orjson.loads(orjson.dumps(view.tools))
        self.seed = participant.calls.state.trial_seed or 0
        self._participant, self._tool_choice = participant, view.tool_choice

    async def model(
        self, messages: Sequence[Json], tools: Sequence[Json] = (), **params: Any
    ) -> Json:
        """Call this level's model, and return its message, which can be a `reply` as it is.

        `params` go over the job's. Limits, retries, the cache and the ledger apply.
        """
        # Providers refuse a tool choice that comes without tools.
        params = check_params(params) | ({} if tools else {"tool_choice": None})
        return await self._participant.call_model(list(messages), tools, self._tool_choice, params)


class PluginParticipant(Participant):
    """One instance of a plug-in's class, in one episode."""

    def __init__(
        self, plugin: PluginReference, options: Json, role: Role, calls: EpisodeCalls
    ) -> None:
        self.plugin, self.options, self.role, self.calls = plugin, options, role, calls
        self.outage: EpisodeFault | None = None
        self.timeout_s = calls.gateway.settings.timeouts.call
        self.timeout: asyncio.Timeout | None = None
        self.open_calls = 0  # the timeout is suspended while the plug-in waits for its model

    async def start(self) -> None:
        # The worker has already imported the module, from wherever its files were put.
        kind = getattr(importlib.import_module(self.plugin.module), self.plugin.name)
        with blaming(Blame.of(self.role)):
            self.instance = kind(**copy.deepcopy(self.options))

    async def respond(self, view: View) -> Message:
        """Ask the plug-in for a reply. An empty one is treated as a model's empty reply is."""
        before = len(self.calls.records)
        for _ in range(TRIES_FOR_A_USABLE_REPLY):
            with blaming(Blame.of(self.role)):
                message = self._read(await self._reply(view))
            if message.has_text or message.tool_calls:
                made = len(self.calls.records)
                message.call = made - 1 if made > before else None
                return message
        detail = f"{self.plugin.short} gave {TRIES_FOR_A_USABLE_REPLY} empty replies in a row."
        raise EpisodeFault.unusable_reply(self.role, detail)

    async def _reply(self, view: View) -> object:
        try:
            async with asyncio.timeout(self.timeout_s) as self.timeout:
                reply = self.instance.reply(Turn(self, view))
                reply = await reply if inspect.isawaitable(reply) else reply
        except Exception as error:
            if self.outage is None and self.timeout and self.timeout.expired():
                raise TimeoutError("the plug-in outlasted `timeouts.call`") from error
            if self.outage is None:
                raise
        finally:
            self.timeout = None
        if self.outage:  # even if the plug-in caught it: an outage must never be graded
            raise self.outage
        return reply

    def _read(self, reply: object) -> Message:
        fields = {"content": reply} if isinstance(reply, str) else reply
        if not isinstance(fields, dict) or (fields and fields.keys().isdisjoint(_MESSAGE_KEYS)):
            raise TypeError(
                f"{self.plugin.name}.reply must return text, or a message with `content` or "
                f"`tool_calls`. It returned {reply!r:.200}"
            )
        message = read_message(json.loads(json.dumps(fields)), keep_reasoning=False)
        if isinstance(reply, _ModelMessage):
            message.reasoning, message.carry = message.reasoning or reply.reasoning, reply.carry
        return message

    async def call_model(
        self, messages: list[Json], tools: Sequence[Json], tool_choice: str | None, params: Json
    ) -> Json:
        """Make one call for the plug-in. It may handle its model's own faults, but no outage."""
        if self.role not in self.calls.endpoints:
            raise ValueError("this simulator has no `model` in the job")
        self._count_call(1)
        try:
            said = await self.calls.complete(self.role, messages, tools, tool_choice, params=params)
            return _ModelMessage(said)
        except EpisodeFault as fault:
            if fault.blame is not Blame.of(self.role):
                self.outage = fault
            raise
        finally:
            self._count_call(-1)

    def _count_call(self, change: int) -> None:
        self.open_calls += change
        if self.timeout and not self.timeout.expired():
            now = asyncio.get_running_loop().time()
            self.timeout.reschedule(None if self.open_calls else now + self.timeout_s)


class _ModelMessage(dict[str, Any]):
    """A model's message as a plug-in sees it. Its reasoning is kept aside for the transcript."""

    def __init__(self, message: Message) -> None:
        super().__init__(role="assistant", content=message.content, **message.carry)
        self.reasoning, self.carry = message.reasoning, message.carry
        if message.tool_calls:
            self["tool_calls"] = [c.as_sent(c.name, c.arguments) for c in message.tool_calls]
