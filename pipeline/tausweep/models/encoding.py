"""Encodes requests as JSON. A conversation only grows, so each message is encoded only once."""

import functools
from collections.abc import Sequence

import orjson

from tausweep.episode.task import ByIdentity
from tausweep.episode.transcript import Json

# The order of keys is no part of a cache key. It is part of a prompt, so it is sent as it came.
UNSORTED, SORTED = 0, orjson.OPT_SORT_KEYS
# These are placeholders for what is encoded already. JSON itself never holds the byte 0.
_MESSAGES, _TOOLS = orjson.Fragment(b"[\0m\0]"), orjson.Fragment(b"\0t\0")

Pieces = list[bytes | bytearray]


class Encoder:
    """Encodes the requests of one episode, and keeps the bytes of the messages that it has seen."""

    __slots__ = ("_followed",)

    def __init__(self) -> None:
        self._followed: dict[int, _EncodedHistory] = {}

    def follow(self, messages: list[Json], tools: Sequence[Json]) -> None:
        """Promise that these tools stay as they are, and that messages are only appended."""
        if id(messages) not in self._followed:
            self._followed[id(messages)] = _EncodedHistory(messages, tools)

    def pieces(self, body: Json, order: int) -> Pieces:
        """Return pieces that join to `orjson.dumps(body, option=order)`.

        They must be used at once, since a later call may add to them.
        """
        followed = self._followed.get(id(body.get("messages")))
        if followed is None:
            return [orjson.dumps(body, option=order)]
        frame = body | {"messages": _MESSAGES}
        if body.get("tools") is followed.tools:
            frame["tools"] = _TOOLS
        pieces: Pieces = []
        for piece in orjson.dumps(frame, option=order).split(b"\0"):
            if piece == b"m":
                pieces += followed.opening[order], followed.after_opening(order)
            else:
                pieces.append(followed.encoded_tools[order] if piece == b"t" else piece)
        return pieces


class _EncodedHistory:
    """A list of messages and its tools, with their bytes in both orders of keys."""

    __slots__ = ("counts", "encoded_tools", "messages", "opening", "rest", "tools")

    def __init__(self, messages: list[Json], tools: Sequence[Json]) -> None:
        self.messages, self.tools = messages, tools
        self.opening = _encoded_opening(*messages[0].items())
        self.encoded_tools = _encoded_tools(ByIdentity(tools))
        self.rest = {UNSORTED: bytearray(), SORTED: bytearray()}
        self.counts = {UNSORTED: 1, SORTED: 1}

    def after_opening(self, order: int) -> bytearray:
        rest = self.rest[order]
        if fresh := self.messages[self.counts[order] :]:
            rest += b"," + orjson.dumps(fresh, option=order)[1:-1]
            self.counts[order] += len(fresh)
        return rest


def _in_both_orders(value: object) -> dict[int, bytes]:
    # The bytes are copied, since orjson's own buffer is several times the size of its contents.
    encoded = {order: orjson.dumps(value, option=order) for order in (UNSORTED, SORTED)}
    return {order: memoryview(text).tobytes() for order, text in encoded.items()}


@functools.lru_cache(maxsize=2048)
def _encoded_opening(*fields: tuple[str, str]) -> dict[int, bytes]:
    return _in_both_orders(dict(fields))


@functools.lru_cache(maxsize=256)
def _encoded_tools(given: ByIdentity[Sequence[Json]]) -> dict[int, bytes]:
    return _in_both_orders(given.value)
