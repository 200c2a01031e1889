"""One episode's model calls: replayed from the cache where possible, and each one accounted for."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import orjson

from tausweep.episode.ports import Role, UnusableReply
from tausweep.episode.transcript import Json, Message
from tausweep.models.encoding import SORTED, Pieces
from tausweep.models.endpoint import Endpoint
from tausweep.models.gateway import CallState, Gateway
from tausweep.models.prices import Usage, cost_of
from tausweep.models.replies import Reply, read_message

T = TypeVar("T")
ASKS_FOR_A_USABLE_REPLY = 3
_PARTIES = ("agent", "user")  # whose conversations only grow
_NO_USAGE = dict.fromkeys(Usage._fields)


def cache_key(episode: str, ordinal: int, endpoint: Endpoint, request: Pieces) -> bytes:
    """Stored in every cache: a change here would make users pay for their replies again."""
    prefix = orjson.dumps([episode, ordinal, endpoint.model, endpoint.revision])
    digest = hashlib.sha256(prefix)
    for piece in request:
        digest.update(piece)
    return digest.digest()[:16]


class EpisodeCalls:
    def __init__(
        self,
        gateway: Gateway,
        endpoints: Mapping[str, int],
        caller: CallState,
        trial_seed: int,
        cached: Mapping[bytes, Json],
        record: Callable[[Json, bytes, str | None], None],
    ) -> None:
        self.gateway = gateway
        self.endpoints = endpoints  # by role
        self.caller = caller
        self.trial_seed = trial_seed
        self.cached = cached
        self.record = record  # receives each paid call at once, with its key and reply
        self.calls: list[Json] = []
        self._ordinal = 0
        self._repeats: Counter[bytes] = Counter()

    async def complete(
        self,
        role: Role,
        messages: list[Json],
        tools: Sequence[Json] = (),
        tool_choice: str | None = None,
        usable: Callable[[Message], bool] | None = None,
        params: Json | None = None,
    ) -> Message:
        """`params` is given for a plug-in's call, and goes over the job's."""
        index = self.endpoints[role]
        endpoint = self.gateway.endpoints[index]
        body: Json = {"messages": messages}
        if tools:
            body["tools"] = tools
        if tool_choice and "tool_choice" not in endpoint.left_out:
            body["tool_choice"] = tool_choice
        if endpoint.sends_seed:
            body["seed"] = self.trial_seed
        body |= endpoint.params
        if params:
            body = {name: value for name, value in (body | params).items() if value is not None}
        if not tools:
            body.pop("parallel_tool_calls", None)  # an error without tools
        if params is None and role in _PARTIES:
            self.caller.encoder.follow(messages, tools)

        def accept(completion: Reply) -> Message | None:
            message = completion.message or read_message(completion.reply, endpoint.keep_reasoning)
            spoke = message.has_text or message.tool_calls
            return message if spoke and (not usable or usable(message)) else None

        self._ordinal += params is None
        key, size = self._identify(endpoint, body, in_order=params is None)
        if known := self.cached.get(key):
            message = read_message(self._replay(known, endpoint), endpoint.keep_reasoning)
        else:
            message = await self._pay(role, index, body, key, size, accept)
        message.call = len(self.calls) - 1
        return message

    async def call_for_tool(self, use: str, body: Json, usable: Callable[[Json], bool]) -> Json:
        # A tool makes its requests at once and in no order, so they take no ordinals of their own.
        index = self.endpoints[use]
        endpoint = self.gateway.endpoints[index]
        body = body | endpoint.params
        key, size = self._identify(endpoint, body, in_order=True)
        if known := self.cached.get(key):
            return self._replay(known, endpoint)
        return await self._pay(
            "tool", index, body, key, size, lambda got: got.reply if usable(got.reply) else None
        )

    def _identify(self, endpoint: Endpoint, body: Json, in_order: bool) -> tuple[bytes, int]:
        """The request's cache key and size. Its bytes are not kept while the call waits."""
        request, ordinal = self.caller.encoder.pieces(body, SORTED), self._ordinal
        if not in_order:  # a plug-in's calls may overlap, so each counts only repeats of itself
            self._repeats[digest := hashlib.sha256(b"".join(request)).digest()] += 1
            ordinal = -self._repeats[digest]
        return cache_key(self.caller.seed, ordinal, endpoint, request), sum(map(len, request))

    def _replay(self, known: Json, endpoint: Endpoint) -> Json:
        call = {name: value for name, value in known.items() if name != "reply"}
        if call["cost_usd"] is None and call["input_tokens"] is not None:  # priced since
            usage = Usage(*(call[name] for name in Usage._fields))
            call["cost_usd"] = cost_of(usage, endpoint.tariff)
        self.calls.append(call | {"replayed": True})
        self.caller.begun = True
        reply: Json = json.loads(known["reply"])
        return reply

    async def _pay(
        self,
        role: Role,
        index: int,
        body: Json,
        key: bytes,
        size: int,
        accept: Callable[[Reply], T | None],
    ) -> T:
        endpoint = self.gateway.endpoints[index]
        for _ in range(ASKS_FOR_A_USABLE_REPLY):
            answer = await self.gateway.send(index, body, size, self.caller)
            reply, used, finish_reason = answer.completion[:3]
            accepted = accept(answer.completion)
            call = {
                "role": role,
                "model": endpoint.model,
                "started_at": int(answer.started_at * 1e6),
                **(used._asdict() if used else _NO_USAGE),
                "cost_usd": cost_of(used, endpoint.tariff),
                "latency_s": answer.latency,
                "retries": answer.retries,
                "finish_reason": finish_reason,
                "rejected": accepted is None,
                "replayed": False,
            }
            self.calls.append(call)
            self.record(call, key, None if accepted is None else json.dumps(reply))
            if accepted is not None:
                return accepted
        raise UnusableReply(
            f"unusable_{role}_reply",
            f"{endpoint.key}: {endpoint.model} gave no usable reply in "
            f"{ASKS_FOR_A_USABLE_REPLY} tries. The last was {json.dumps(reply)[:300]}",
        )
