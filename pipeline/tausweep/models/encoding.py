"""Requests as JSON. A conversation only grows, so each of its messages is encoded once."""

import functools
from collections.abc import Sequence

import orjson

from tausweep.episode.task import Same
from tausweep.episode.transcript import Json

# The order of keys is no part of a cache key. It is part of a prompt, so it is sent as it came.
AS_IT_CAME, SORTED = 0, orjson.OPT_SORT_KEYS


class Encoder:
    """Of one episode. Its bytes are those of `orjson.dumps(body, option=order)`."""

    __slots__ = ("_followed",)

    def __init__(self) -> None:
        self._followed: dict[int, _Followed] = {}

    def follow(self, messages: list[Json], tools: Sequence[Json]) -> None:
        """Promise that these tools stay as they are, and that messages are only appended."""
        if id(messages) not in self._followed:
            self._followed[id(messages)] = _Followed(messages, tools)

    def dumps(self, body: Json, order: int) -> bytes:
        if followed := self._followed.get(id(body.get("messages"))):
            body = body | {"messages": followed.messages_in(order)}
            if body.get("tools") is followed.tools:
                body["tools"] = followed.encoded_tools[order]
        return orjson.dumps(body, option=order)


class _Followed:
    __slots__ = ("counts", "encoded_tools", "messages", "opening", "rest", "tools")

    def __init__(self, messages: list[Json], tools: Sequence[Json]) -> None:
        self.messages, self.tools = messages, tools
        self.opening = _encoded_opening(*messages[0].items())
        self.encoded_tools = _encoded_tools(Same(tools))
        self.rest = {AS_IT_CAME: bytearray(), SORTED: bytearray()}
        self.counts = {AS_IT_CAME: 1, SORTED: 1}

    def messages_in(self, order: int) -> orjson.Fragment:
        rest = self.rest[order]
        for message in self.messages[self.counts[order] :]:
            rest += b"," + orjson.dumps(message, option=order)
            self.counts[order] += 1
        return orjson.Fragment(b"".join((b"[", self.opening[order], rest, b"]")))


def _both(value: object) -> dict[int, bytes]:
    return {order: tight(orjson.dumps(value, option=order)) for order in (AS_IT_CAME, SORTED)}


def tight(encoded: bytes) -> bytes:
    """A copy to hold on to. orjson's own buffer is several times its contents."""
    return memoryview(encoded).tobytes()


@functools.lru_cache(maxsize=2048)
def _encoded_opening(*fields: tuple[str, str]) -> dict[int, bytes]:
    return _both(dict(fields))


@functools.lru_cache(maxsize=256)
def _encoded_tools(given: Same[Sequence[Json]]) -> dict[int, orjson.Fragment]:
    return {order: orjson.Fragment(text) for order, text in _both(given.tools).items()}
