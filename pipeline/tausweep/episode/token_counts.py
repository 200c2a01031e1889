"""Tells from a server's own count of input tokens that it dropped part of what it was sent.

No tokenizer is needed. A text's words give a number of tokens that none goes below.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tausweep.episode.records import CallRecord
from tausweep.episode.task import ByIdentity
from tausweep.episode.transcript import Json, Message, Speaker

# Tokenizers split text at about these places before they merge anything. A run of letters is one
# piece however long it is, so a language without spaces is counted far too low, which is safe.
_LETTER = r"A-Za-z\x80-\U0010ffff"  # accents and vowel signs belong to their words
_PIECE = re.compile(rf"[{_LETTER}]+|[0-9]{{1,3}}|[!-/:-@\[-^`{{-~]{{1,80}}(?![_{_LETTER}])")
_TOKENS_PER_PIECE = 0.9
_LEEWAY = 0.75
_MIN_CHARACTERS_PER_TOKEN = 4.5  # some gateways count no tokens, and divide the length by 4
_MAX_CHARACTERS_PER_TOKEN = 12  # of a conversation, for which real models have 2 to 5
_SMALLEST_WINDOW = 1000  # tokens
_MIN_GROWTH = 250  # tokens by which a conversation must surely have grown, to show a count stuck


@dataclass(slots=True)
class _Request:
    counted: int  # the server's input tokens
    conversation: float  # the fewest tokens that the messages after the system prompt can have
    # The part of `counted` that no later request can lack. Providers count a turn's reasoning
    # while its tool calls go on, and drop it later, so this is None in the middle of a turn.
    lasting: int | None


def too_few_tokens(input_tokens: int | None, prompt: str, tools: Sequence[Json] = ()) -> bool:
    """Say whether a count is too low for a request with this text and these tools.

    A count that is absent proves nothing. Dropped tools show only if they are a fair part of the
    request, about a third of it.
    """
    return input_tokens is not None and 0 < input_tokens < _fewest_before(prompt, tools)


def shows_dropped_input(
    messages: Sequence[Message],
    calls: Sequence[CallRecord],
    speaker: Speaker,
    prompt: str = "",
    tools: Sequence[Json] = (),
) -> bool:
    """Say whether one side's counts are too low for its requests, or have stopped growing."""
    before = _fewest_before(prompt, tools)
    # Lengths are quick to take. Words are counted only to confirm, as padding has few tokens.
    return all(
        _is_dropped(_requests(messages, calls, speaker, measure), before)
        for measure in (len, _length_without_padding)
    )


def _is_dropped(requests: Sequence[_Request], before: float) -> bool:
    """Look for a count that is too low or stuck, among counts that a context window could explain.

    Some gateways leave cached tokens out. Their counts are small and leap about, and prove nothing.
    """
    dropped, highest = False, 0
    for request, stuck in zip(requests, _stuck(requests), strict=True):
        counted = request.counted
        if 2 * counted < highest or (stuck and counted < _SMALLEST_WINDOW and counted != highest):
            return False
        highest = max(highest, request.lasting or 0)
        dropped = dropped or stuck or (before > 0 and counted < before + request.conversation)
    return dropped


def _stuck(requests: Sequence[_Request]) -> Iterator[bool]:
    """Say of each request whether its count has grown less than its conversation surely has."""
    behind, most_besides = 0, -math.inf  # the most that was counted besides the conversation
    for request in requests:
        while request.conversation - (earlier := requests[behind]).conversation >= _MIN_GROWTH:
            if earlier.lasting is not None:
                most_besides = max(most_besides, earlier.lasting - earlier.conversation)
            behind += 1
        yield request.counted - request.conversation < most_besides


def _requests(
    messages: Sequence[Message],
    calls: Sequence[CallRecord],
    speaker: Speaker,
    length: Callable[[str], float],
) -> list[_Request]:
    """Return the requests that a side's messages answered, or none if their counts are partial."""
    requests = []
    size, reasoning, in_turn = 0.0, 0, False
    for message in messages:
        if message.role == speaker:
            known = message.call is not None and message.call < len(calls)
            call = calls[message.call or 0] if known else None
            if call and (counted := call.input_tokens or 0) > 0:
                if (call.cached_tokens or 0) > counted:
                    return []
                # Some providers keep the reasoning of the turn before, too.
                lasting = None if in_turn else counted - reasoning
                requests.append(_Request(counted, size / _MAX_CHARACTERS_PER_TOKEN, lasting))
                thought = call.reasoning_tokens or (call.output_tokens if message.reasoning else 0)
                reasoning = (thought or 0) + (reasoning if in_turn else 0)
            in_turn = bool(message.tool_calls)
        elif message.tool_calls or (message.requestor and message.requestor != speaker):
            continue  # this side does not see the other's tools
        size += length(message.content or "")
    return requests


def _length_without_padding(text: str) -> float:
    # A chat template may cut reasoning out of the history, where an imported file still has it.
    text = text.rpartition("</think>")[2]
    return min(len(text), _MAX_CHARACTERS_PER_TOKEN * _fewest_tokens(text))


def _fewest_before(prompt: str, tools: Sequence[Json]) -> float:
    if not tools:  # a close bound is needed only to see that tools are missing
        return _LEEWAY * _fewest_in_prompt(prompt)
    return _fewest_in_prompt(prompt) + _fewest_in_tools(ByIdentity(tools))


def _fewest_tokens(text: str) -> float:
    pieces = len(_PIECE.findall(text))
    return min(_TOKENS_PER_PIECE * pieces, len(text) / _MIN_CHARACTERS_PER_TOKEN)


_fewest_in_prompt = functools.lru_cache(maxsize=8192)(_fewest_tokens)


@functools.lru_cache(maxsize=256)
def _fewest_in_tools(tools: ByIdentity[Sequence[Json]]) -> float:
    """Count only what every provider shows its model, however tersely it writes a schema."""
    functions = (tool.get("function", tool) for tool in tools.value)
    return _fewest_tokens("\n".join(text for each in functions for text in _shown(each)))


def _shown(function: Json) -> Iterator[str]:
    yield f"{function.get('name')}: {function.get('description') or ''}"
    properties: dict[str, Any] = (function.get("parameters") or {}).get("properties") or {}
    for name, schema in properties.items():
        described = schema.get("description") if isinstance(schema, dict) else None
        yield f"{name}: type {described or ''}"
